"""The trigger, against a loopback stand-in for the ResourceManager that can hold its answers back."""

import asyncio
import base64
import json
import threading

import pytest

from airflow_pyspark_hetero import HeteroPySparkSubmitHook, compat
from airflow_pyspark_hetero.jobs.route import route_to
from airflow_pyspark_hetero.triggers import YarnApplicationTrigger
from airflow_pyspark_hetero.yarn import follow
from harness.fake_manager import CONNECTION, event_of

CONN_ID = "spark_hetero_default"
APPLICATION = "application_1_0001"


@pytest.fixture
def manager(manager, monkeypatch):
    for name, value in CONNECTION.items():
        monkeypatch.setenv(name, value)
    manager.add()
    return manager


async def first_poll(manager):
    assert await asyncio.to_thread(manager.was_asked.wait, 60)


def test_serializes_no_credential(recorder):
    keytab = base64.b64encode(b"\x05\x02the-key").decode()
    address = "http://etl:rm-password@127.0.0.1:1"
    recorder.connect(principal="etl@EXAMPLE.COM", keytab=keytab, yarn_resourcemanager_webapp_address=address)
    hook = HeteroPySparkSubmitHook(
        conf={"spark.hadoop.fs.s3a.secret.key": "conf-secret"}, env_vars={"API_TOKEN": "variable-secret"}
    )
    route = route_to(hook.read_config(), hook.spec)
    path, arguments = YarnApplicationTrigger(CONN_ID, APPLICATION, route).serialize()
    stored = json.dumps(arguments)
    assert APPLICATION in stored
    for secret in (keytab, "the-key", "login.keytab", "rm-password", "conf-secret", "variable-secret"):
        assert secret not in stored
    assert YarnApplicationTrigger(**json.loads(stored)).serialize() == (path, arguments)


@pytest.mark.waits
def test_loop_turns_while_a_thousand_polls_are_held(manager):
    manager.new_state = "FINISHED", "SUCCEEDED"
    names = [manager.add() for _ in range(1000)]
    manager.may_answer.clear()
    threads_before = threading.active_count()

    async def triggerer():
        followers = [asyncio.create_task(event_of(manager.trigger(name))) for name in names]
        await first_poll(manager)
        for _ in range(100):
            await asyncio.sleep(0)
        assert not any(each.done() for each in followers)
        assert threading.active_count() - threads_before < 30
        manager.may_answer.set()
        return await asyncio.gather(*followers)

    events = asyncio.run(triggerer())
    assert [(each["application_id"], each["final_status"]) for each in events] == [
        (name, "SUCCEEDED") for name in names
    ]


def test_forgotten_application_is_an_error_for_the_task(manager, monkeypatch):
    monkeypatch.setattr(follow, "FORGOTTEN_SECONDS", -1)
    assert "no longer knows" in asyncio.run(event_of(manager.trigger("application_2_0001")))["error"]


def test_a_connection_that_the_triggerer_cannot_read_is_left_to_the_worker(manager, monkeypatch):
    monkeypatch.setenv(next(iter(CONNECTION)), '{"conn_type": "http"}')
    assert "its type is 'http'" in asyncio.run(event_of(manager.trigger(APPLICATION)))["error"]


def test_a_trigger_without_an_object_stores_settings_kills_and_leaves_the_store_alone(
    manager, monkeypatch, task_log
):
    monkeypatch.setattr("airflow_pyspark_hetero.jobs.route.remove_staging_folders", pytest.fail)
    trigger = manager.trigger(APPLICATION)
    trigger.directions["conf"] = {"fs.defaultFS": "s3a://bucket"}
    asyncio.run(trigger.on_kill())
    assert manager.states() == ["KILLED"] and "cannot be removed" in task_log[-1]


def test_kill_ends_the_application(manager):
    asyncio.run(manager.trigger(APPLICATION).on_kill())
    assert manager.states()[0] == "KILLED"


@pytest.mark.parametrize(
    ("is_told", "task_state", "ending"),
    [(True, "failed", "RUNNING"), (False, "deferred", "RUNNING"), (False, "failed", "KILLED")],
)
def test_cancelling_kills_only_when_the_task_has_moved_on(manager, monkeypatch, is_told, task_state, ending):
    monkeypatch.setattr(compat, "triggers_are_told_of_kills", lambda: is_told)
    monkeypatch.setattr(compat, "task_state", lambda ti: task_state)

    async def triggerer():
        follower = asyncio.create_task(event_of(manager.trigger(APPLICATION)))
        await first_poll(manager)
        follower.cancel()
        with pytest.raises(asyncio.CancelledError):
            await follower

    asyncio.run(triggerer())
    assert manager.states()[0] == ending


def test_second_cancellation_does_not_stop_the_kill(manager, monkeypatch):
    is_asking, may_say = threading.Event(), threading.Event()
    monkeypatch.setattr(compat, "triggers_are_told_of_kills", lambda: False)
    monkeypatch.setattr(compat, "task_state", lambda ti: is_asking.set() or (may_say.wait(60) and "failed"))

    async def triggerer():
        follower = asyncio.create_task(event_of(manager.trigger(APPLICATION)))
        await first_poll(manager)
        follower.cancel()
        await asyncio.to_thread(is_asking.wait, 60)
        follower.cancel()
        await asyncio.sleep(0)
        may_say.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    asyncio.run(triggerer())
    assert manager.states()[0] == "KILLED"
