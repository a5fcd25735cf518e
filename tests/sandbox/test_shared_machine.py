import os
from types import SimpleNamespace

import pytest

from airflow_pyspark_hetero.cli import main
from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import Options, lifecycle, processes, up

STRANGER = os.getuid() + 1001


@pytest.fixture
def run_as(tmp_path, monkeypatch):
    """Adds a process to a /proc that holds only root's first one."""
    proc = tmp_path / "proc"
    monkeypatch.setattr(processes, "PROC", proc)

    def add(uid):
        folder = proc / str(len(list(proc.glob("*"))) + 1)
        folder.mkdir(parents=True)
        (folder / "status").write_bytes(b"Name:\tsh\xff\nUid:\t%d\t0\t0\t0\n" % uid)

    add(0)
    return add


@pytest.fixture
def started(monkeypatch):
    """The options of each start, which goes no further."""
    calls = []

    def record(options, folder):
        calls.append(options)
        raise SandboxError("Not started.")

    monkeypatch.setattr(lifecycle, "_start", record)
    monkeypatch.setattr("airflow_pyspark_hetero.cli._log_to_stderr", lambda: None)
    return calls


@pytest.mark.parametrize(
    ("uid", "is_shared"),
    [(os.getuid(), False), (33, False), (61200, False), (65534, False), (STRANGER, True), (1234500017, True)],
)
def test_only_another_ordinary_account_makes_a_machine_shared(run_as, uid, is_shared):
    run_as(uid)
    assert processes.is_machine_shared() is is_shared


def test_a_machine_that_hides_other_accounts_counts_as_shared(run_as):
    (processes.PROC / "1" / "status").unlink()
    assert processes.is_machine_shared()


@pytest.mark.parametrize(
    ("uid", "flags", "secure"),
    [(0, [], False), (0, ["--secure"], True), (STRANGER, [], True), (STRANGER, ["--no-secure"], False)],
)
def test_the_command_is_secure_on_a_shared_machine(run_as, started, tmp_path, uid, flags, secure):
    run_as(uid)
    main(["sandbox", "up", "--folder", str(tmp_path / "sandbox"), *flags])
    assert [options.secure for options in started] == [secure]


def test_python_is_secure_on_a_shared_machine(run_as, started, tmp_path):
    run_as(STRANGER)
    with pytest.raises(SandboxError):
        up(Options(), tmp_path / "sandbox")
    assert started == [Options(secure=True)]


def test_by_default_a_running_sandbox_is_reused_unless_it_is_open_to_others(run_as, tmp_path, monkeypatch):
    existing = SimpleNamespace(options=Options(secure=True))
    monkeypatch.setattr(lifecycle, "_running", lambda folder: existing)
    assert up(Options(), tmp_path / "sandbox") is existing
    existing.options = Options(secure=False)
    assert up(Options(), tmp_path / "sandbox") is existing
    run_as(STRANGER)
    with pytest.raises(SandboxError, match=r"secure=False, not secure=True.*sandbox down"):
        up(Options(), tmp_path / "sandbox")
