"""Projects' own files. uv writes the locks, against an index that then gets newer releases."""

import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from uv import find_uv_bin

from airflow_pyspark_hetero.envs.build import poetry, read_request
from airflow_pyspark_hetero.errors import BuildError, SettingsError
from tests.envs.build.packages import ARM, X86, make_project, make_wheel, serve_index
from tests.envs.build.running import install_wheels

POETRY = '[tool.poetry.dependencies]\npython = "~3.9"\nTop = {version = "^1.2", extras = ["more"]}\n'
POETRY += 'spare = {version = "*", optional = true}\n[tool.poetry.group.dev.dependencies]\ntool = "*"\n'
POETRY_LOCK = '[[package]]\nname = "top"\nversion = "1.4"\n[[package]]\nname = "tool"\nversion = "2"\n'


def texts(lines):
    return [line.text() for line in lines]


@pytest.fixture
def project(tmp_path, home, monkeypatch):
    (files := tmp_path / "files").mkdir()
    make_wheel(files, "tool", "1")
    for tag in (X86, ARM):
        make_wheel(files, "fast", "1", tag)
    folder = make_project(tmp_path / "my project", "mine")
    with serve_index(files) as index, (folder / "pyproject.toml").open("a") as file:
        file.write(
            'dependencies = ["fast>=1"]\nrequires-python = ">=3.9"\n[dependency-groups]\ndev = ["tool"]\n'
        )
        file.close()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
        yield folder


def run_uv(project, *arguments):
    subprocess.run([find_uv_bin(), *arguments, "-q", "--no-cache"], cwd=project, check=True)
    make_wheel(project.parent / "files", "fast", "2")


@pytest.mark.packages
@pytest.mark.parametrize("name", ["uv.lock", ".", "pyproject.toml", "pylock.toml", "requirements.txt"])
def test_locked_versions_are_kept(project, name):
    run_uv(
        project,
        *(["export", "--no-dev", "-o", name] if name in ("pylock.toml", "requirements.txt") else ["lock"]),
    )
    expected = {"fast": "1"} if name == "pyproject.toml" else {"fast": "1", "mine": "1.0"}
    assert install_wheels(read_request(project / name)).versions == [expected] * 2


@pytest.mark.packages
@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_a_locks_hashes_are_checked(project, name):
    run_uv(project, "export", "-o", "pylock.toml")
    make_wheel(project.parent / "files", "fast", "1", ARM, files={"fast.py": "changed"})
    with pytest.raises(BuildError, match=r"(?s)for aarch64.*Hash mismatch"):
        install_wheels(read_request(project / name))


@pytest.mark.packages
def test_the_key_follows_the_lock_and_the_code_and_a_stale_lock_is_refused(project):
    run_uv(project, "lock")
    keys = [read_request(project).key]
    without_code = read_request(project / "pyproject.toml").key
    (project / "mine.py").write_text("VALUE = 2")
    assert read_request(project / "pyproject.toml").key == without_code
    keys.append(read_request(project).key)
    run_uv(project, "lock", "--upgrade")
    assert (
        len({*keys, read_request(project).key, without_code, read_request(project / "pyproject.toml").key})
        == 5
    )
    (file := project / "pyproject.toml").write_text(file.read_text().replace(">=1", ">=2"))
    with pytest.raises(SettingsError, match=r"asked for fast>=2\. Run `uv lock`"):
        read_request(project)


def test_without_a_lock(project):
    assert texts(read_request(project / "pyproject.toml").pip.requirements) == ["fast>=1"]
    assert set(texts(read_request(project).pip.requirements)) == {"fast>=1", project.as_uri()}
    with (project / "pyproject.toml").open("a") as file:
        file.write('[tool.uv]\nconstraint-dependencies = ["fast<2"]')
    assert texts(read_request(project).pip.constraints) == ["fast<2"]


@pytest.mark.parametrize(
    ("limit", "chosen"), [(">= 3.8, < 3.10", "3.9"), ("==3.8.*", "3.8"), ("~=3.9.2", "3.9")]
)
def test_requires_python(tmp_path, limit, chosen):
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "a"\nrequires-python = "{limit}"')
    assert read_request(tmp_path).python_version == chosen
    with pytest.raises(SettingsError, match=r"rules out Python 3\.12"):
        read_request(tmp_path, "3.12")


def test_poetry(tmp_path):
    (tmp_path / "pyproject.toml").write_text(POETRY)
    (tmp_path / "poetry.lock").write_text(POETRY_LOCK)
    request = read_request(tmp_path / "poetry.lock")
    assert (request.python_version, texts(request.pip.requirements)) == ("3.9", ["top[more]<2,>=1.2"])
    assert texts(request.pip.constraints) == ["tool==2", "top==1.4"]


@pytest.mark.parametrize(
    ("constraint", "inside", "outside"),
    [
        ("^1.2.3", "1.9", "2"),
        ("^0.2.3", "0.2.9", "0.3"),
        ("^0.0.3", "0.0.3", "0.0.4"),
        ("^0", "0.9", "1"),
        ("~1.2.3", "1.2.9", "1.3"),
        ("~1", "1.9", "2"),
        ("1.2.*", "1.2.9", "1.3"),
        (">= 1.2 < 1.5", "1.4", "1.5"),
        ("1.2", "1.2", "1.2.1"),
    ],
)
def test_poetrys_constraints(constraint, inside, outside):
    [line] = poetry.read_dependencies({"dependencies": {"a": constraint}})
    assert list(Requirement(line).specifier.filter([inside, outside])) == [inside]


@settings(derandomize=True, database=None, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*"^~<>=!*,.| 01", "1.2", "rc"])))
def test_any_constraint_gives_one_line_or_an_error(parts):
    with suppress(ValueError):
        [line] = poetry.read_dependencies({"dependencies": {"a": "".join(parts)}})
        assert Requirement(line).name == "a"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "needs a pyproject.toml or a setup.py"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": "[tool.ruff]"}, r"no \[project\] table"),
        ({"pyproject.toml": "project = 3"}, "missing or misplaced"),
        ({"pyproject.toml": '[project]\ndependencies = "numpy"'}, "must be a list"),
        (
            {"pyproject.toml": '[project]\ndependencies = ["A_b"]\n[tool.uv.sources]\na-b = {path = "a"}'},
            "uv lock",
        ),
        ({"pyproject.toml": '[project]\nname = "a"\n[tool.uv]\noverride-dependencies = ["b"]'}, "uv lock"),
        ({"pyproject.toml": POETRY, "poetry.lock": POETRY_LOCK.replace("1.4", "1.1")}, "Run `poetry lock`"),
        ({"pyproject.toml": POETRY, "poetry.lock": POETRY_LOCK + 'source = {type = "git"}'}, "poetry export"),
    ],
)
def test_bad_projects(tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(SettingsError, match=message):
        read_request(tmp_path)
