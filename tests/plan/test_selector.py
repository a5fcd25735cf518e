import json
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs.inspect import Environment
from airflow_pyspark_hetero.plan.conf import escaped_for_yarn
from airflow_pyspark_hetero.plan.selector import Choice, selector_text

CPU = platform.machine()
PLAIN = Environment(root="top folder", interpreter="bin/python", python_version="3.11", architecture=CPU)
SHOW = (
    "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.getpid(), sys.stdin.read()]))"
)
TEXT = st.lists(st.sampled_from([*"a $`'\"\\\n*?;#é-", "{{", "}}", "<CPS>", "$(id)"]), max_size=6).map(
    "".join
)


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    folder = tmp_path_factory.mktemp("container")
    root = folder / "ENV/top folder"
    (root / "bin").mkdir(parents=True)
    (root / "bin/python").symlink_to(os.path.realpath(sys.executable))
    (root / "etc/conda/activate.d").mkdir(parents=True)
    (root / "etc/conda/activate.d/a.sh").write_text(
        'echo noise; read -r eaten\nif [[ -z $ABSENT ]]; then export DATA="/old/env.1/share"; return; fi\n'
    )
    (root / "etc/conda/activate.d/b.sh").write_text('export HERE="$(dirname "$BASH_SOURCE")"\n')
    return folder


def start(container, script, *arguments, shell="sh", **variables):
    (container / "select_python.sh").write_text(script)
    process = subprocess.Popen(
        [*shell.split(), "./select_python.sh", "-S", "-c", SHOW, *arguments],
        cwd=container,
        env={"PATH": os.defpath, **variables},
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        text=True,
    )
    return process, *process.communicate("from spark")


@pytest.mark.parametrize("shell", ["sh", "bash --posix"])
@pytest.mark.parametrize("environment", [PLAIN, None], ids=["examined", "discovered"])
def test_becomes_the_interpreter_with_a_clean_environment(container, shell, environment):
    script = selector_text(
        {CPU: Choice("ENV", environment)}, variables={"PYTHONPATH": "/mine"}, modules=["PKG"]
    )
    process, out, _ = start(
        container, script, "", "a b", shell=shell, PYTHONHOME="/node", PYTHONPATH="/spark"
    )
    arguments, variables, pid, stdin = json.loads(out)
    assert (arguments, pid, stdin) == (["", "a b"], process.pid, "from spark")
    assert variables["PYTHONPATH"] == f"{container}/PKG:/spark:/mine"
    assert variables["PATH"].startswith(f"{container}/ENV/top folder/bin:")
    assert "PYTHONHOME" not in variables and variables["PYTHONNOUSERSITE"] == "1"


@pytest.mark.parametrize("shell", ["sh", "bash --posix"])
def test_activation_points_into_the_unpacked_folder_and_is_silent(container, shell):
    environment = replace(
        PLAIN,
        activation_scripts=("etc/conda/activate.d/a.sh", "etc/conda/activate.d/b.sh"),
        build_prefixes=("/old/env.1",),
        variables={"GRID": "$x:/old/env.1/grid"},
    )
    _, out, err = start(container, selector_text({CPU: Choice("ENV", environment)}), shell=shell)
    _, variables, _, stdin = json.loads(out)
    root = f"{container}/ENV/top folder"
    assert (variables["DATA"], variables["GRID"]) == (f"{root}/share", f"$x:{root}/grid")
    assert (variables["HERE"], stdin, err) == (f"{root}/etc/conda/activate.d", "from spark", "noise\n")


def test_the_environments_own_libstdcxx_is_the_one_loaded(tmp_path):
    maps = "import ctypes; ctypes.CDLL('libstdc++.so.6'); print(open('/proc/self/maps').read())"
    system = re.search(r"/\S+libstdc\S+", subprocess.check_output([sys.executable, "-c", maps], text=True))[0]
    (tmp_path / "lib").mkdir()
    own = shutil.copy(system, tmp_path / "lib/libstdc++.so.6")
    (tmp_path / "python").symlink_to(os.path.realpath(sys.executable))
    environment = replace(PLAIN, root="", interpreter="python", has_libstdcxx=True)
    script = selector_text({CPU: Choice(str(tmp_path), environment)})
    loaded = subprocess.check_output(["sh", "-c", script, "sh", "-c", maps], text=True)
    assert str(own) in loaded and system not in loaded


def test_caches_get_a_folder_in_a_container_unless_they_are_set(container):
    choices = {CPU: Choice("ENV", PLAIN)}
    variables = json.loads(start(container, selector_text(choices), MPLCONFIGDIR="/mine")[1])[1]
    caches = [variables[name] for name in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "MPLCONFIGDIR")]
    assert caches == [f"{container}/.cache", f"{container}/.cache/numba", "/mine"]
    on_the_worker = json.loads(start(container, selector_text(choices, worker_path=os.defpath))[1])[1]
    assert "XDG_CACHE_HOME" not in on_the_worker


def test_a_sites_path_is_expanded_as_yarn_would_and_runs_nothing(container):
    script = selector_text({CPU: Choice("ENV", PLAIN)}, hooks="h", last_path="{{A}}/a<CPS>$A/`id`:${A}b")
    assert (
        json.loads(start(container, script, A="/x")[1])[1]["PYSPARK_HETERO_LAST_PATH"] == "/x/a:/x/`id`:/xb"
    )


def test_the_tasks_variables_may_have_any_name(container):
    given = dict.fromkeys(("python", "modules", "root", "hooks"), "mine")
    variables = json.loads(start(container, selector_text({CPU: Choice("ENV", PLAIN)}, variables=given))[1])[
        1
    ]
    assert given.items() <= variables.items() and "PYTHONPATH" not in variables


def test_a_cpu_with_no_environment_is_named(container):
    process, out, err = start(container, selector_text({"ppc64le": Choice("A"), "s390x": Choice("B")}))
    assert (process.returncode, out) == (127, "")
    assert f"{platform.node()} is {CPU}" in err and "ppc64le, s390x" in err and "Add one" in err


@pytest.mark.parametrize(
    "container_id, code", [("container_e02_1_0001_01_000002", 0), ("container_1_0001_02_000001", 127)]
)
def test_a_job_of_one_attempt_does_not_start_again_after_a_lost_node(container, container_id, code):
    script = selector_text({CPU: Choice("ENV", PLAIN)}, one_attempt=True)
    process, _, err = start(container, script, CONTAINER_ID=container_id)
    assert (process.returncode, "may not run twice" in err) == (code, bool(code))


@settings(max_examples=25)
@given(TEXT, TEXT)
def test_users_text_stays_text(container, argument, value):
    script = selector_text(
        {CPU: Choice("ENV", PLAIN)}, variables={"V": value}, arguments={"stand-in": argument}
    )
    arguments, variables, *_ = json.loads(start(container, script, "stand-in", argument)[1])
    assert (arguments, variables["V"]) == ([argument, argument], value)


@given(TEXT)
def test_a_variable_survives_yarns_launch_script(value):
    escaped = escaped_for_yarn(value)
    assert not any(marker in escaped for marker in ("{{", "}}", "<CPS>"))
    assert subprocess.check_output(["bash", "-c", f'V="{escaped}"; printf %s "$V"'], text=True) == value


@pytest.mark.packages
def test_is_clean_under_shellcheck():
    script = selector_text({"x86_64": Choice("ENV", PLAIN), "aarch64": Choice("ARM")}, arguments={"a": "b"})
    subprocess.run(["shellcheck", "--shell=sh", "-"], input=script, text=True, check=True)
