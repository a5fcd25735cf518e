import signal
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from airflow_pyspark_hetero.errors import StoreError
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.store import locks
from tests.store.stores import NAME, store_at

TASKS = st.integers(0, 3)


class Interleaved(LocalFiles):
    """Lets another task move after each listing, which is then out of date when it is acted on."""

    def __init__(self):
        self.moves, self.beats = [], 0

    def children(self, path):
        listed = super().children(path)
        if self.moves:
            self.moves.pop()()
        return listed

    def touch(self, path, when):
        self.beats += 1  # the disk's clock is too coarse to tell these apart
        super().touch(path, self.beats)


class Contention(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.files, self.now = tempfile.TemporaryDirectory(), Interleaved(), 0
        self.locks = [locks.Lock(self.files, self.folder.name, "key", "working") for _ in range(4)]
        self.holders, self.moving, self.stalled = set(), set(), set()

    def teardown(self):
        self.folder.cleanup()

    def has_ticket(self, task):
        return Path(self.folder.name, str(self.locks[task].ticket)).exists()

    def move(self, task):
        """A holder releases, and anyone else tries to acquire."""
        if task in self.moving:
            return
        self.moving.add(task)
        if task in self.holders:
            self.holders.remove(task)
            self.locks[task].release()
        elif self.locks[task].try_acquire(self.now):
            self.holders.add(task)
            self.stalled.discard(task)
        self.moving.remove(task)
        self.there_is_one_holder()

    @rule(task=TASKS, others=st.lists(TASKS, max_size=3))
    def move_among_others(self, task, others):
        self.files.moves = [lambda other=other: self.move(other) for other in others]
        self.move(task)

    @rule(stalled=st.sets(TASKS, max_size=2))
    def pass_time(self, stalled):
        self.now += locks.ABANDONED_SECONDS + 1
        self.stalled |= stalled
        for task in set(range(4)) - stalled:
            self.locks[task].beat()

    @invariant()
    def there_is_one_holder(self):
        """Only one that stalled may lose its ticket, which is how `confirm` tells it."""
        assert sum(map(self.has_ticket, self.holders)) <= 1
        assert all(map(self.has_ticket, self.holders - self.stalled))


TestContention = Contention.TestCase
TestContention.settings = settings(max_examples=100, stateful_step_count=30)


def test_a_release_after_a_takeover_frees_nothing(tmp_path):
    slow, successor, third = (locks.Lock(LocalFiles(), str(tmp_path), "key", "working") for _ in range(3))
    assert slow.try_acquire(0) and not successor.try_acquire(0) and successor.try_acquire(31)
    slow.release()
    assert not third.try_acquire(32)
    successor.release()
    assert third.try_acquire(33)


@pytest.mark.waits
def test_a_lock_is_held_while_its_owner_lives_and_no_longer(location, monkeypatch):
    for name, seconds in (("HEARTBEAT", 0.02), ("ABANDONED", 0.8), ("POLL", 0.02), ("MAX_WAIT", 1.2)):
        monkeypatch.setattr(locks, f"{name}_SECONDS", seconds)
    store = store_at(location)
    with (
        store.lock("ab", "building"),
        pytest.raises(StoreError, match="Another task has been building"),
        store.lock("ab", "building"),
    ):
        pass
    monkeypatch.setattr(locks, "MAX_WAIT_SECONDS", 60)
    store.files.create(store.path("locks/ab.0"), [], 0o644)
    with store.lock("ab", "building") as lock:
        assert [each.name for each in store.files.children(store.path("locks"))] == [lock.ticket]
    assert store.files.children(store.path("locks")) == []


class Timeout(BaseException):
    pass


@contextmanager
def timing_out(seconds):
    def stop(*_):
        raise Timeout

    before = signal.signal(signal.SIGALRM, stop)
    try:
        with pytest.raises(Timeout):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_a_timeout_releases_a_lock_that_is_held_or_awaited(location, monkeypatch):
    monkeypatch.setattr(locks, "TIDY_SECONDS", 30)
    store = store_at(location)

    def endless():
        while True:
            yield b"x"

    def left(folder):
        return [each.name for each in store.files.children(store.subfolder(folder))]

    with timing_out(0.5), store.lock("ab", "building"):
        store.publish(NAME, endless, "it")
    assert left("locks") == left("partial") == []
    with store.lock("ab", "building") as holder:
        with timing_out(0.3), store.lock("ab", "building"):
            pytest.fail("two holders")
        assert left("locks") == [holder.ticket]


def test_a_timeout_does_not_wait_for_a_store_that_is_away(tmp_path):
    back = threading.Event()

    class Away(LocalFiles):
        def delete(self, path):
            back.wait(60)
            super().delete(path)

    with pytest.raises(Timeout), locks.holding(locks.Lock(Away(), str(tmp_path), "key", "working")):
        raise Timeout
    assert len(list(tmp_path.iterdir())) == 1
    back.set()
