"""The driver's schedule and a task's decisions, played against each other."""

import os
import subprocess

from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from airflow_pyspark_hetero.containers.pyspark_hetero_group.schedule import Schedule
from airflow_pyspark_hetero.jobs.group.records import JobRecord, belongs_to, decide_among, next_job_name
from airflow_pyspark_hetero.plan.selector import selector_text, task_variables_text
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.yarn.application import Application

LIMIT = 2
JOBS = st.sampled_from("abcde")


class Inbox(RuleBasedStateMachine):
    """Files arrive in any order, and may stay after they have been read."""

    def __init__(self):
        super().__init__()
        self.schedule, self.files = Schedule(LIMIT), []
        self.running, self.started, self.stopped = [], [], set()

    @rule(job=JOBS, kind=st.sampled_from([".request", ".stop", ".request.part"]))
    def write(self, job, kind):
        self.files += [job + kind] * (job + kind not in self.files)

    @rule(job=JOBS)
    def finish(self, job):
        self.running = [each for each in self.running if each != job]

    @rule(tidies=st.booleans())
    def look(self, tidies):
        for job in self.schedule.read_inbox(self.files, self.running):
            assert f"{job}.stop" in self.files
            self.finish(job)
        self.stopped |= {name[0] for name in self.files if name.endswith(".stop")}
        while job := self.schedule.take_next(self.running):
            assert f"{job}.request" in self.files
            self.running.append(job)
            self.started.append(job)
        unserved = {name[0] for name in self.files if name.endswith(".request")} - {
            *self.started,
            *self.stopped,
        }
        assert not unserved or len(self.running) == LIMIT
        if tidies:
            self.files = [name for name in self.files if name[0] not in {*self.started, *self.stopped}]

    @invariant()
    def no_job_runs_twice_past_the_limit_or_after_its_stop(self):
        assert len(self.started) == len(set(self.started)) and len(self.running) <= LIMIT
        assert self.stopped.isdisjoint(self.running)


TestInbox = Inbox.TestCase
TestInbox.settings = type(TestInbox.settings)(max_examples=30, stateful_step_count=30)


def identity(series):
    return Identity("a" * 32, series * 32, has_earlier_tries=True, may_adopt=True, start="b" * 32)


HISTORY = st.tuples(
    st.sampled_from("12"),
    st.sampled_from([None, "0", "1", "stopped", "not-started"]),
    st.booleans(),
    st.booleans(),
)


@given(st.lists(HISTORY, max_size=4))
def test_a_retry_adopts_only_its_series_newest_good_job_and_stops_every_other(history):
    records = []
    for number, (series, outcome, is_stopping, is_alive) in enumerate(history):
        application = Application(f"application_1_{number}", "RUNNING" if is_alive else "KILLED")
        records.append(JobRecord(application, next_job_name(identity(series), records), outcome, is_stopping))
    assert all(belongs_to(identity("1"), each.name) for each in records)
    assert not any(belongs_to(Identity.unique(), each.name) for each in records)
    adopted, to_stop = decide_among(identity("1"), records)
    is_good = (
        history
        and history[-1][0] == "1"
        and (history[-1][1] == "0" or history[-1][1:] == (None, False, True))
    )
    assert adopted == (records[-1] if is_good else None)
    running = [each for each in records if each.outcome is None and not each.application.is_finished]
    assert to_stop == [each for each in running if each != adopted]


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12))
def test_a_tasks_variable_stays_text_and_beats_the_groups(value):
    script = selector_text({}, variables={"OWN": "the group's"}, own_python="/usr/bin/printenv")
    variables = {"PYSPARK_HETERO_TASK_VARIABLES": task_variables_text({"OWN": value}), "PATH": os.defpath}
    assert variables["PYSPARK_HETERO_TASK_VARIABLES"].isascii()
    assert subprocess.check_output(["sh", "-c", script, "-", "OWN"], env=variables) == f"{value}\n".encode()
