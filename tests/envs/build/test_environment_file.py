import pytest

from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.errors import SettingsError


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments):
        (tmp_path / "Environment.YML").write_text(text)
        return read_request(tmp_path / "Environment.YML", *arguments)

    return read


def test_every_section(read, tmp_path):
    (tmp_path / "more.txt").write_text("six")
    request = read(
        "name: job\nprefix: /home/me/job\nchannels: [defaults, ours]\nvariables: {LEVEL: 3.10, SWITCH: on}\n"
        "dependencies:\n- python=3.10\n- NumPy >= 1.26, <2\n- theirs::tool=1.0=h1_0\n"
        "- pip:\n  - -r more.txt\n  - tabulate==0.9.0\n"
    )
    assert request.python_version == "3.10"
    assert request.conda.channels == ("ours", "conda-forge", "theirs")
    assert list(map(str, request.conda.specs)) == [
        "numpy >=1.26,<2",
        "python =3.10",
        "theirs::tool =1.0=h1_0",
    ]
    assert request.conda.variables == (("LEVEL", "3.10"), ("SWITCH", "on"))
    assert [line.text() for line in request.pip.requirements] == ["six", "tabulate==0.9.0"]


@pytest.mark.parametrize(
    ("spec", "version"),
    [
        ("=3.9.*", "3.9"),
        (" 3.12", "3.12"),
        ("==3.10.4", "3.10"),
        ("=3.9.2=h1_0", "3.9"),
        (">=3.8,<3.10", "3.9"),
    ],
)
def test_python_comes_from_the_file(read, spec, version):
    assert read(f"dependencies:\n- python{spec}").python_version == version


def test_python_must_agree_with_the_file(read):
    with pytest.raises(SettingsError, match=r"python =3\.10, which rules out Python 3\.12"):
        read("dependencies: [python=3.10]", "3.12")


def test_key_has_packages_and_variables_but_no_name_or_token(read):
    plain = read("channels: [https://conda.example/ours]\ndependencies: [a]").key
    assert read("name: x\nchannels: [https://conda.example/t/abc/ours]\ndependencies: [a]").key == plain
    assert read("channels: [https://conda.example/ours]\ndependencies: [b]").key != plain
    assert read("channels: [https://conda.example/ours]\ndependencies: [a]\nvariables: {A: b}").key != plain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a `dependencies:`"),
        ("dependencies:\n\t- a", "not valid YAML at line 2"),
        ("dependancies: [a]", "'dependancies' is not a section"),
        ("dependencies: [a]\ndependencies: [b]", "given twice"),
        ("dependencies: a", "must be a list"),
        ("dependencies:\n- pip:\n  - a: b", "must be text"),
        ("dependencies: [numpy pandas]", "not a conda package"),
        ("variables: {'A;B': c}", "name that a shell accepts"),
        ("variables: {DB_PASSWORD: hunter2}", "DB_PASSWORD holds a secret.*env_vars"),
        ("variables: {DB: 'mysql://me:hunter2@db.example'}", "DB holds a secret.*env_vars"),
    ],
)
def test_bad_files(read, text, message):
    with pytest.raises(SettingsError, match=message) as caught:
        read(text)
    assert "hunter2" not in str(caught.value)
