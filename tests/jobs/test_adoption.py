import json
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from airflow_pyspark_hetero.jobs.adoption import TaskTry, decide, identify
from airflow_pyspark_hetero.yarn.application import Application

FIRST = TaskTry(("d", "r", "t", -1), 1798000000.5, "version", try_number=1, max_tries=2, retries=2)
# Map index and loop iteration.
POSITIONS = st.sampled_from([(-1,), (-1,), (-1,), (0,), (1,), (-1, 1), (-1, 2)])


def test_tags_are_those_of_version_0_1_0():
    identity, _ = identify(replace(FIRST, try_number=2), None)
    assert identity.tags[:2] == (
        "hetero-task-d1ab051acff1420475272338e2948ff4",
        "hetero-round-0c67e45255e20a45deafc845a222e0b7",
    )
    assert identity.may_adopt


@pytest.mark.parametrize(
    "change",
    [
        {"position": ("d", "s", "t", -1)},
        {"position": ("d", "r", "t", -1, 2)},
        {"installation": "other", "run_start": 1},
    ],
)
def test_other_tasks_and_other_airflows_share_no_tag(change):
    assert not set(identify(FIRST, None)[0].tags) & set(identify(replace(FIRST, **change), None)[0].tags)


@dataclass
class TaskInstance:
    max_tries: int
    try_number: int = 0
    true_series: int = 0
    has_ended: bool = False
    has_succeeded: bool = False
    region: int = 0
    notes: dict = field(default_factory=dict)


class Airflow(RuleBasedStateMachine):
    """Airflow's own rules for tries and clears, and a YARN that knows who submitted what."""

    @initialize(release=st.sampled_from(["2.11", "3.1", "3.4"]), retries=st.integers(0, 3))
    def start(self, release, retries):
        self.release, self.keeps_notes, self.retries = release, release == "3.4", retries
        self.version = self.clears = self.run_start = 0
        self.instances, self.applications, self.owners = {}, {}, {}
        self.used_retries = {retries}

    def instance(self, position):
        return self.instances.setdefault(position, TaskInstance(self.retries))

    @rule(retries=st.integers(0, 3))
    def edit_retries(self, retries):
        # Without notes, a value that is changed, cleared under and changed back leaves no trace in Airflow.
        if self.keeps_notes or retries not in self.used_retries:
            self.retries, self.version = retries, self.version + 1
            self.used_retries.add(retries)

    @rule(position=POSITIONS, run_had_ended=st.booleans(), loses_notes=st.booleans())
    def clear(self, position, run_had_ended, loses_notes):
        task = self.instance(position)
        task.notes = (
            {} if loses_notes and task.has_succeeded else task.notes
        )  # [state_store] clear_on_success
        task.max_tries, task.has_ended, task.has_succeeded = task.try_number + self.retries, False, False
        task.true_series += 1
        self.clears += 1
        # With no notes, nothing at all outlasts both a new start and a new version.
        if run_had_ended and not (self.release == "3.1" and self.running()):
            self.run_start += 1

    @rule(iteration=st.integers(1, 2))
    def make_the_loop_anew(self, iteration):
        old = self.instance((-1, iteration))
        self.instances[-1, iteration] = TaskInstance(
            self.retries, 0, old.true_series + 1, region=old.region + 1
        )
        self.clears += 1

    @rule(data=st.data(), status=st.sampled_from(["SUCCEEDED", "FAILED"]))
    def an_unwatched_job_ends(self, data, status):
        if running := self.running():
            self.end(data.draw(st.sampled_from(running)), status)

    @rule(
        position=POSITIONS,
        fate=st.sampled_from(
            ["dies at once", "outage", "dies staging", "dies following", "SUCCEEDED", "FAILED"]
        ),
    )
    def run_a_try(self, position, fate):
        task = self.instance(position)
        if task.has_ended:
            return
        task.try_number += 1
        task.has_ended = fate == "SUCCEEDED" or task.try_number > task.max_tries
        if fate == "dies at once":
            return
        facts = TaskTry(
            position=("d", "r", "t", *position),
            run_start=self.run_start,
            installation="one" if self.release == "2.11" else str(self.version),
            try_number=task.try_number,
            max_tries=task.max_tries,
            retries=self.retries,
            clears=self.clears,
            region=str(task.region) if len(position) > 1 else "",
        )
        identity, notes = identify(facts, task.notes if self.keeps_notes else None)
        task.notes = json.loads(json.dumps(notes))
        if fate == "outage":  # a try that cannot ask YARN fails
            return
        found = [each for each in self.applications.values() if each.tags & set(identity.tags)]
        decision = decide(identity, found, in_cluster=True)
        for name in decision.kill:
            assert self.owners[name][0] == position
            self.end(name, "KILLED")
        if decision.adopt:
            name = decision.adopt.id
            assert self.owners[name] == (position, task.true_series)
        elif fate == "dies staging":
            return
        else:
            name = f"application_1_{len(self.applications) + 1}"
            self.applications[name] = Application(name, "RUNNING", tags=frozenset(identity.tags))
            self.owners[name] = position, task.true_series
        if fate in ("SUCCEEDED", "FAILED") and not self.applications[name].is_finished:
            self.end(name, fate)
        task.has_succeeded = fate == "SUCCEEDED"

    def running(self):
        return [name for name, each in self.applications.items() if not each.is_finished]

    def end(self, name, status):
        self.applications[name] = replace(self.applications[name], state="FINISHED", final_status=status)

    @invariant()
    def no_task_runs_two_applications(self):
        running = [self.owners[name][0] for name in self.running()]
        assert len(running) == len(set(running))


TestAirflow = Airflow.TestCase
TestAirflow.settings = settings(max_examples=100, stateful_step_count=40)


def tries(*changes, notes):
    """The identity of each try, in order."""
    found = []
    for number, change in enumerate(changes, 1):
        identity, written = identify(replace(FIRST, try_number=number, **change), notes)
        notes = None if notes is None else written
        found.append(identity)
    return found


def adopts(identity, earlier, status="SUCCEEDED"):
    application = Application("application_1_1", "FINISHED", status, tags=frozenset(earlier.tags))
    return bool(decide(identity, [application], in_cluster=True).adopt)


@pytest.mark.parametrize("notes", [None, {}])
def test_a_retry_adopts_through_a_siblings_clear_or_a_new_dag_version(notes):
    first, second, third = tries({}, {"clears": 1}, {"clears": 1, "installation": "new"}, notes=notes)
    assert adopts(second, first) and adopts(third, first) and not adopts(second, first, "FAILED")


@pytest.mark.parametrize("notes", [None, {}])
def test_lowering_retries_and_clearing_does_not_bring_back_an_old_success(notes):
    cleared = {"retries": 1, "clears": 1, "installation": "new"}
    first, second, third = tries({}, cleared, cleared, notes=notes)
    assert not adopts(second, first) and not adopts(third, first) and adopts(third, second)


def test_nor_does_putting_retries_back_before_the_next_try():
    first, second = tries({}, {"clears": 1, "installation": "third version"}, notes={})
    assert not adopts(second, first) and first.task == second.task
