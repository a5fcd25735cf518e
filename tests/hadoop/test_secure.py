"""Kerberos and two NameNodes. Nothing about the cluster is in this process's environment."""

import asyncio
import os
import uuid
from contextlib import closing
from dataclasses import replace

import pytest
import requests
from airflow.providers.common.compat.sdk import DAG, TaskDeferred, task

from airflow_pyspark_hetero import sandbox as sandboxes
from airflow_pyspark_hetero.envs.resolve import open_store
from airflow_pyspark_hetero.errors import StoreError, UnreachableError
from airflow_pyspark_hetero.hadoop import client_choice, kerberos
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from tests.cluster.jobs import FOREIGN, NO_EXECUTORS
from tests.hadoop.contract import DATA, exercise

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    options = sandboxes.Options(
        secure=True, high_availability=True, hdfs_site={"dfs.ha.namenodes.sandbox": "nn1, nn2"}
    )
    started = sandboxes.up(options, tmp_path_factory.mktemp("secure"))
    yield started
    sandboxes.down(started.folder)


@pytest.fixture(params=["native", "java on 4.3.0", "java on 2.4.8"])
def variables(request, secure, monkeypatch):
    client, _, spark = request.param.partition(" on ")
    monkeypatch.setattr(client_choice, "choose_clients", lambda *_: [client])
    monkeypatch.delenv("KRB5_CONFIG", raising=False)
    # Without spark-env.sh, where the sandbox tells Java of its krb5.conf.
    return {
        **os.environ,
        **secure.spark_environment(spark or "4.3.0"),
        "SPARK_ENV_LOADED": "1",
        "SPARK_SCALA_VERSION": "2",
    }


def logged_in(variables, login, *, keytab):
    cache = f"FILE:{login.ticket_cache}{'-absent' if keytab else ''}"
    hadoop = HadoopSettings.from_environment(variables | {"KRB5CCNAME": cache})
    return replace(hadoop, principal=login.principal, keytab=str(login.keytab)) if keytab else hadoop


@pytest.mark.parametrize("keytab", [False, True], ids=["ticket", "keytab"])
def test_a_mapped_principal_and_its_proxy_user_have_their_own_homes(secure, variables, keytab):
    login = secure.mapped_kerberos
    hadoop = logged_in(variables, login, keytab=keytab)
    for user, settings in (
        (secure.user, hadoop),
        (login.proxy_user, replace(hadoop, proxy_user=login.proxy_user)),
    ):
        with closing(FileSystems(settings)) as systems:
            store = open_store(None, systems)
            assert store.location() == f"hdfs://sandbox/user/{user}/.pyspark-hetero/v1/"
            exercise(store.files, store.subfolder(uuid.uuid4().hex))


def test_a_missing_ticket_never_leads_to_another_store(variables, tmp_path):
    hadoop = HadoopSettings.from_environment(variables | {"KRB5CCNAME": f"FILE:{tmp_path}/none"})
    with closing(FileSystems(hadoop)) as systems, pytest.raises(StoreError, match="Run kinit"):
        open_store(None, systems)


def test_a_failover_in_the_middle_of_an_upload_and_a_silent_first_namenode(secure, variables):
    hadoop, name = HadoopSettings.from_environment(variables), f"{uuid.uuid4().hex}.zip"

    def chunks():
        yield DATA
        if secure.active_name_node == "nn1":
            secure.fail_over_name_nodes()
        yield DATA

    if secure.active_name_node != "nn1":
        secure.fail_over_name_nodes()
    with closing(FileSystems(hadoop)) as systems:
        open_store(None, systems).publish(name, chunks, "it")
    # With 30 s to wait, losing more would fail.
    with secure.name_node_silenced("nn1"), closing(FileSystems(hadoop, 30)) as systems:
        store = open_store(None, systems)
        with store.files.open(store.path(name)) as file:
            assert file.read() == DATA * 2


@pytest.mark.parametrize("keytab", [False, True], ids=["ticket", "keytab"])
def test_spnego_uses_each_clusters_own_krb5_conf(secure, tmp_path, monkeypatch, keytab):
    (other := tmp_path / "other.conf").write_text(
        "[libdefaults]\ndefault_realm = OTHER.TEST\ndns_lookup_kdc = false\n"
    )
    monkeypatch.setenv("KRB5_CONFIG", str(other))
    mapped = secure.mapped_kerberos
    by_keytab = (mapped.principal, str(mapped.keytab), "MEMORY:tickets")
    source = by_keytab if keytab else (None, None, f"FILE:{mapped.ticket_cache}")
    login = kerberos.credentials(*source, os.environ | secure.environment)
    assert login.name == mapped.principal
    with requests.Session() as session:
        session.trust_env, session.verify, session.auth = (
            False,
            str(secure.ca_certificate),
            kerberos.spnego(login),
        )
        first, second = (
            session.get(f"{secure.resource_manager_urls[0]}/ws/v1/cluster/info") for _ in range(2)
        )
        assert (first.status_code, len(first.history), second.status_code, second.history) == (
            200,
            1,
            200,
            [],
        )
        assert f"u={secure.user}&" in session.cookies["hadoop.auth"]
    with pytest.raises(UnreachableError, match="Kerberos login failed"):
        kerberos.credentials(*by_keytab, os.environ)


def test_a_deferred_function_with_a_mapped_login_and_krb5_conf_only_in_its_env_vars(secure, monkeypatch):
    login = secure.mapped_kerberos
    for name, value in secure.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("KRB5_CONFIG")
    monkeypatch.delenv("KRB5CCNAME")
    arguments = {
        "principal": login.principal,
        "keytab": str(login.keytab),
        "env_vars": {"KRB5_CONFIG": str(login.krb5_conf)},
    }

    def answer():
        return 42

    with DAG("mapped", schedule=None):
        decorate = task.hetero_pyspark(deploy_mode="cluster", deferrable=True, conf=NO_EXECUTORS, **arguments)
        operator = decorate(answer)().operator
    with secure.labelled(FOREIGN):
        with pytest.raises(TaskDeferred) as deferral:
            operator.execute({})

        async def first_event():
            return await anext(deferral.value.trigger.run())

        event = asyncio.run(first_event()).payload
        assert "error" not in event and operator.execute_complete({}, event) == 42
