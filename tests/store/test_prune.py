import pytest

from airflow_pyspark_hetero.envs import build
from airflow_pyspark_hetero.envs.resolve import inspect_archives
from airflow_pyspark_hetero.envs.stored_builds import build_or_reuse
from airflow_pyspark_hetero.hadoop.files import LocalFiles
from airflow_pyspark_hetero.store.entries import Store
from airflow_pyspark_hetero.store.prune import list_entries, prune
from tests.archives import environment, pack
from tests.store.stores import age, file_systems, store_at


def prune_all(store, **options):
    return {each.name for each in prune(store, 30, lambda name: False, delete=True, **options)}


def test_it_spares_what_is_recent_running_or_not_ours(location):
    store = store_at(location)
    old, recent, running, claimed = (letter * 32 + ".tar.gz" for letter in "abcd")
    for name in (old, recent, running, claimed):
        store.publish(name, lambda: [b"x"], name)
    store.files.create(store.path("mine.zip"), [], 0o600)
    age(store, 40)
    store.claim(recent)
    assert {each.name for each in prune(store, 30, running.__eq__, delete=False)} == {old, claimed}
    assert len(list_entries(store)) == 4

    def is_running(name):
        store.claim(claimed)  # a task starts just after the entries were listed
        return name == running

    assert [each.name for each in prune(store, 30, is_running, delete=True)] == [old]
    assert {each.name for each in list_entries(store)} == {recent, running, claimed}
    assert store.files.status(store.path("mine.zip"))
    assert not any(marker.name.startswith(old) for marker in store.files.children(store.path("used")))


def test_it_spares_what_no_task_would_make_again(location, own_cache, monkeypatch):
    def fake_build(request, output, progress, *, refresh):
        pack(output, environment("x86_64", files={"key": request.key}))

    def built(package, **options):
        return build_or_reuse(build.read_request([package]), store, **options).location

    monkeypatch.setattr(build, "build", fake_build)
    store = store_at(location)
    for_a_task, named_later, reused_by_hand = built("a"), built("b"), built("c")
    built("d", keep=True)
    assert built("c", keep=True) == reused_by_hand
    inspect_archives({"x86_64": for_a_task}, file_systems(), store)
    inspect_archives({"x86_64": named_later}, file_systems(), store_at(location))
    store.files.create(store.path("e" * 32 + ".tar.gz"), [b"as 0.1.0 left it, with no marks"], 0o600)
    age(store, 31)
    assert prune_all(store) == {for_a_task.rpartition("/")[2]}
    assert len(prune_all(store, include_kept=True)) == 4 and list_entries(store) == []


class Counting(LocalFiles):
    calls = 0

    def status(self, path):
        self.calls += 1
        return super().status(path)


def filled(files, folder, count):
    store = Store(files, str(folder))
    for number in range(count):
        store.publish(f"{number:032x}.zip", lambda: [b"x"], "it")
    age(store, 40)
    return store


def test_its_calls_grow_in_step_with_the_entries(tmp_path):
    def calls(count):
        store = filled(Counting(), tmp_path / str(count), count)
        store.files.calls = 0
        assert len(prune_all(store)) == count
        return store.files.calls

    assert calls(60) <= 2 * calls(30)


def test_an_interrupted_prune_puts_back_what_it_hid(tmp_path):
    class Interrupted(LocalFiles):
        def rename(self, source, target, **options):
            super().rename(source, target, **options)
            if "/partial/" in target and len(list((tmp_path / "v1/partial").iterdir())) == 2:
                raise KeyboardInterrupt

    store = filled(Interrupted(), tmp_path, 3)
    with pytest.raises(KeyboardInterrupt):
        prune_all(store)
    assert len(list_entries(store)) == 3
