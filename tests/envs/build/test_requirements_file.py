from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.envs.build.requirements_file import MAX_LINES
from airflow_pyspark_hetero.errors import SettingsError
from tests.envs.build.packages import make_project, make_wheel

QUICK = settings(derandomize=True, database=None, max_examples=60, deadline=None)


def texts(lines):
    return [line.text() for line in lines]


def test_a_file_as_people_write_it(tmp_path):
    (tmp_path / "more").mkdir()
    wheel = make_wheel(tmp_path / "more", "local")
    project = make_project(tmp_path / "my project", "mine")
    (tmp_path / "more/base.txt").write_text(f"{wheel.name}\n-e ../my project[more]\n--constraint=limits.txt")
    (tmp_path / "more/limits.txt").write_text("numpy<2")
    (tmp_path / "r.txt").write_bytes(
        b"\xef\xbb\xbf# ours\r\n-i https://index.example/simple --pre\r\n\r\n-rmore\\base.txt\r\n"
        b"Pandas[Excel] == 2.2.3 \\\r\n  --hash=sha256:AB \\\r\n  --hash sha256:cd\r\n  # via nothing\r\n"
        b"ray;platform_machine=='x86_64'  # none for ARM\r\ngit+https://git.example/a.git@v1#egg=a\r\n"
    )
    pip = read_request(tmp_path / "r.txt").pip
    assert set(texts(pip.requirements)) == {
        wheel.as_uri(),
        f"{project.as_uri()}[more]",
        "pandas[excel]==2.2.3",
        'ray ; platform_machine == "x86_64"',
        "git+https://git.example/a.git@v1#egg=a",
    }
    assert {line.hashes for line in pip.requirements} == {(), ("sha256:ab", "sha256:cd")}
    assert texts(pip.constraints) == ["numpy<2"]
    assert texts(pip.options) == ["--index-url https://index.example/simple", "--pre"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\npandas=2.2", "line 2.*pandas=2.2.*pandas==2.2.3"),
        (b"numpy pandas", "one requirement a line"),
        (b"-r r.txt", "includes itself"),
        (b"-r missing.txt", "missing.txt is not a file"),
        (b"-c https://files.example/limits.txt", "Save it beside"),
        (b"requirements.txt", "names a file"),
        (b"--target /opt", "The options are"),
        (b"--index-url", "needs a value"),
        (b"./missing.whl", "neither a package file"),
        (b"a==${NOT_SET_ANYWHERE}", "Set the variable NOT_SET_ANYWHERE"),
        ("pandas # 数据".encode("gbk"), "Save it as UTF-8"),
        (b"six @ file:///tmp/build/80754af9/six_1644875935023/work", "conda.*pip list --format=freeze"),
        pytest.param(b"--pre\n" * (MAX_LINES + 1), "over 5,000 lines", id="too long"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "r.txt").write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        read_request(tmp_path / "r.txt")


@pytest.mark.parametrize(
    "line", ["-r other.txt", "a\n-c other.txt", "a @ https://files.example/${HOME}/a.zip"]
)
def test_a_list_reads_neither_files_nor_variables(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.txt").write_text("b")
    with pytest.raises(SettingsError, match=r"cannot include|only in a requirements file"):
        read_request([line])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_a_file_as_powershell_saves_it(tmp_path, encoding):
    (tmp_path / "r.txt").write_bytes("\ufeffa==1 # 数据\r\nb\r\n".encode(encoding))
    assert read_request(tmp_path / "r.txt").key == read_request(["a==1", "b"]).key


def test_r_inside_constraints_names_requirements_as_in_pip(tmp_path):
    for name, text in {"r.txt": "-c limits.txt", "limits.txt": "a<2\n-r more.txt", "more.txt": "b"}.items():
        (tmp_path / name).write_text(text)
    pip = read_request(tmp_path / "r.txt").pip
    assert (texts(pip.requirements), texts(pip.constraints)) == (["b"], ["a<2"])


@pytest.mark.parametrize("password", ["p@ssword", "pa/ssword"])
def test_an_error_hides_the_password(password):
    with pytest.raises(SettingsError, match=r"index\.example") as caught:
        read_request([f"--index https://me:{password}@index.example/simple"])
    assert "ssword" not in str(caught.value)


@QUICK
@given(
    st.permutations(["a-b==1", "c[d,e]>=2,<3", "f"]),
    st.sampled_from(["", " ", "\t# note", "\r\n"]),
    st.booleans(),
)
def test_layout_never_changes_the_key(lines, ending, upper):
    untidy = [f" {line.upper() if upper else line}{ending}" for line in lines]
    assert read_request(untidy).key == read_request(["a_b==1", "c[e,d]<3,>=2", "f"]).key


@QUICK
@given(
    st.lists(st.sampled_from([*"a1 ;@[]#\\\n\0'=-", "-e", "-i", "-f", "--hash=", "https://", "file:", "${"]))
)
def test_any_text_gives_single_lines_or_our_error(parts):
    with suppress(SettingsError):
        pip = read_request(["".join(parts)]).pip
        assert all("\n" not in text and "${" not in text for text in texts(pip.requirements + pip.options))
