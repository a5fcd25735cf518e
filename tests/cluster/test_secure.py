"""Kerberos with a real KDC, HTTPS, two ResourceManagers and log aggregation, all at once."""

import asyncio
import base64
import json
import os

import pytest
from airflow.providers.common.compat.sdk import DAG, TaskDeferred, task

from airflow_pyspark_hetero import HeteroPySparkSubmitHook
from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.errors import JobError, SettingsError, UnreachableError
from airflow_pyspark_hetero.jobs.cluster import Cluster
from tests.cluster import groups
from tests.cluster.jobs import (
    FOREIGN,
    NATIVE,
    NO_EXECUTORS,
    in_background,
    operator_for,
    reported,
    run,
    wait_until,
    with_extras,
)

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


@pytest.fixture(scope="module")
def secure_cluster(tmp_path_factory):
    options = sandboxes.Options(secure=True, high_availability=True, log_aggregation=True)
    started = sandboxes.up(options, tmp_path_factory.mktemp("secure"))
    try:
        with started.labelled(FOREIGN):
            yield started
    finally:
        sandboxes.down(started.folder)


@pytest.fixture
def with_ticket(secure_cluster, monkeypatch):
    for name, value in secure_cluster.environment.items():
        monkeypatch.setenv(name, value)
    return secure_cluster


@pytest.fixture
def with_keytab(with_ticket, monkeypatch, tmp_path):
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/no-tickets")
    keytab = base64.b64encode(with_ticket.kerberos.keytab.read_bytes()).decode()
    with_extras(monkeypatch, principal=with_ticket.kerberos.principal, keytab=keytab)
    yield with_ticket
    assert not (tmp_path / "no-tickets").exists()


def as_yarn_sees(application_id, **login):
    with Cluster(HeteroPySparkSubmitHook(**login).read_config()) as cluster:
        return cluster.manager.application(application_id)


def assert_nothing_fell_back(log):
    complaints = ("REST API cannot", "No store", "was not checked", "could not be")
    assert [line for line in log if any(each in line for each in complaints)] == []


def test_a_task_group_with_a_keytab(with_keytab, tmp_path, task_log):
    groups.check_everything(tmp_path, task_log, [NATIVE])
    assert_nothing_fell_back(task_log)


def test_keytab_through_a_failover(with_keytab, tmp_path, task_log):
    code = f"print('before')\nwhile not os.path.exists('{tmp_path}/go'): time.sleep(0.1)\nprint('after')"
    thread, errors = in_background(operator_for(tmp_path, code, conf=NO_EXECUTORS))
    wait_until(lambda: "before" in task_log or errors)
    with_keytab.fail_over()
    (tmp_path / "go").touch()
    thread.join(300)
    assert not errors and [task_log.count(word) for word in ("before", "after")] == [1, 1]
    assert_nothing_fell_back(task_log)


def test_ticket_cache_in_client_mode(with_ticket, tmp_path, task_log):
    run(tmp_path, "report(sum=sc.parallelize([1, 2], 1).sum())", deploy_mode="client", num_executors=1)
    assert reported(task_log) == {"sum": 3}
    assert_nothing_fell_back(task_log)


def test_proxy_user_stores_follows_and_kills(with_ticket, tmp_path, monkeypatch, task_log):
    login = with_ticket.scheduler_kerberos
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{tmp_path}/no-tickets")
    as_another = {"principal": login.principal, "keytab": str(login.keytab), "proxy_user": login.proxy_user}
    code = "print('waiting'); time.sleep(600)"
    operator = operator_for(tmp_path, code, conf=NO_EXECUTORS, **as_another)
    thread, errors = in_background(operator)
    wait_until(lambda: "waiting" in task_log or errors)
    operator.on_kill()
    thread.join(300)
    assert [type(error) for error in errors] == [JobError]
    application = as_yarn_sees(operator.submission.application_id, **as_another)
    assert (application.user, application.state) == (login.proxy_user, "KILLED")
    assert any(f"/user/{login.proxy_user}/.pyspark-hetero/" in line for line in task_log)
    assert_nothing_fell_back(task_log[: task_log.index("waiting")])


def test_a_deferred_function_gets_its_result_and_its_aggregated_output(with_keytab, task_log):
    def answer():
        print("from the driver")
        return 42

    with DAG("secure", schedule=None):
        operator = task.hetero_pyspark(deploy_mode="cluster", deferrable=True, conf=NO_EXECUTORS)(
            answer
        )().operator
    with pytest.raises(TaskDeferred) as deferral:
        operator.execute({})
    trigger = deferral.value.trigger
    keytab = json.loads(os.environ["AIRFLOW_CONN_SPARK_HETERO_DEFAULT"])["extra"]["keytab"]
    assert keytab not in json.dumps(trigger.serialize())

    async def first_event():
        return await anext(trigger.run())

    event = asyncio.run(first_event()).payload
    wait_until(lambda: not list(with_keytab.folder.glob(f"data/*/container-logs/{event['application_id']}")))
    assert operator.execute_complete({}, event) == 42
    assert task_log.count("from the driver") == 1


def test_a_principal_with_no_keytab_must_be_the_tickets(with_ticket, tmp_path):
    with pytest.raises(SettingsError, match=f"the ticket is {with_ticket.kerberos.principal}"):
        run(tmp_path, "", principal=with_ticket.scheduler_kerberos.principal)
    run(tmp_path, "", principal=with_ticket.kerberos.principal, conf=NO_EXECUTORS)


def test_tls_is_verified(with_ticket, monkeypatch):
    assert as_yarn_sees("application_1_1") is None
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    with pytest.raises(UnreachableError, match="failed TLS verification"):
        as_yarn_sees("application_1_1")
