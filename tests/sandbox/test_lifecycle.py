import socket
import subprocess
import sys

import pytest
from hdfs_native import Client

from airflow_pyspark_hetero.cli import main
from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import Options, down, folders, layout, lifecycle, processes, running, up
from tests.sandbox.jobs import listening_addresses, own_addresses, processes_working_in, wait_until


@pytest.fixture
def folder(tmp_path):
    """What an interrupted `up` leaves: a daemon whose child has left its session, and data."""
    folder = tmp_path / "sandbox"
    (folder / "data" / "unpacked").mkdir(parents=True)
    (folder / "data" / "unpacked" / "file").touch()
    (folder / "data" / "unpacked").chmod(0o500)
    (folder / folders.LOCK_NAME).touch()
    command = ["sh", "-c", "trap '' TERM; setsid sleep 60 & exec sleep 60"]
    processes.start(folder, "namenode", command, {"PATH": layout.SYSTEM_PATH}, folder / "log")
    wait_until(lambda: len(processes_working_in(folder)) == 2)
    yield folder
    processes.kill(folder)


def test_down_ends_every_process_and_deletes_the_data(folder):
    assert running(folder) is None
    down(folder)
    assert processes_working_in(folder) == []
    assert not (folder / "data").exists()


def test_down_works_after_the_folder_was_deleted(folder):
    folders.remove(folder)
    assert processes_working_in(folder)
    down(folder)
    assert processes_working_in(folder) == []


def test_down_spares_strangers_and_other_sandboxes(folder, tmp_path):
    down(tmp_path / "sand")
    assert len(processes_working_in(folder)) == 2
    with subprocess.Popen(["cat"], cwd=folder, stdin=subprocess.PIPE) as stranger:
        (folder / "data" / "container.pid").write_text(str(stranger.pid))
        down(folder)
        assert [process.pid for process in processes_working_in(folder)] == [stranger.pid]


def test_a_folder_of_other_files_is_never_touched(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "precious").touch()
    with pytest.raises(SandboxError, match="Choose an empty --folder"):
        up(Options(), tmp_path)
    down(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["data", "precious"]


@pytest.mark.parametrize("name", ["two words", "a,b", "a:b", "$HOME"])
def test_a_folder_name_that_hadoop_would_split_is_refused(tmp_path, name):
    with pytest.raises(SandboxError, match="Hadoop cannot work in"):
        up(Options(), tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_the_variable_chooses_the_folder(folder, monkeypatch):
    monkeypatch.setenv("PYSPARK_HETERO_SANDBOX", str(folder))
    down()
    assert processes_working_in(folder) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["env"], "Start one with `pyspark-hetero sandbox up --folder"),
        (["up", "--spark-version", "4"], "'4' is not a Spark version"),
        (["up", "--python-version", "2.7"], "'2.7' is not a Python version"),
        (["up", "--hadoop-version", "2.7.7", "--python-version", "3.8"], "2.4.8 does not run on Python 3.8"),
        (
            ["up", "--hadoop-version", "3.1.4", "--python-version", "3.11"],
            "3.1.3 does not run on Python 3.11",
        ),
        (["up", "--python-version", "3.9"], "4.3.0 does not run on Python 3.9"),
    ],
)
def test_the_command_explains_mistakes(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr("airflow_pyspark_hetero.cli._log_to_stderr", lambda: None)
    assert main(["sandbox", *arguments, "--folder", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert printed.out == ""


@pytest.mark.cluster
def test_a_failed_up_names_the_daemon_and_leaves_no_process(tmp_path, monkeypatch):
    with socket.create_server((layout.LOOPBACK, 0)) as taken:
        ports = layout.choose_ports(Options()) | {"namenode.web": taken.getsockname()[1]}
        monkeypatch.setattr(lifecycle, "choose_ports", lambda options: ports)
        with pytest.raises(SandboxError, match=r"(?s)namenode daemon stopped.*BindException"):
            up(Options(secure=False), tmp_path)
    assert processes_working_in(tmp_path) == []
    assert running(tmp_path) is None


def test_the_sandbox_listens_on_loopback_only(running_sandbox):
    assert listening_addresses(running_sandbox) == own_addresses(running_sandbox)


def test_hdfs_enforces_permissions(sandbox):
    client = Client(sandbox.hdfs_url)
    assert client.get_file_info("/tmp").permission == 0o1777
    assert client.get_file_info(f"/user/{sandbox.user}").owner == sandbox.user
    with pytest.raises(Exception, match="Permission denied"):
        client.mkdirs("/user/analyst/intruder")


def test_env_prints_lines_that_a_shell_can_evaluate(running_sandbox):
    script = 'eval "$("$0" -c "$1" sandbox env --folder "$3")"; command -v spark-submit; printenv "$2"'
    program = "import sys; from airflow_pyspark_hetero.cli import main; sys.exit(main())"
    name = "AIRFLOW_CONN_SPARK_HETERO_DEFAULT"
    lines = subprocess.check_output(
        ["sh", "-c", script, sys.executable, program, name, running_sandbox.folder], text=True
    ).splitlines()
    assert lines == [f"{running_sandbox.spark_home}/bin/spark-submit", running_sandbox.environment[name]]
