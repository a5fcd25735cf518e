"""Requests that can give different archives have different keys, and credentials make no difference."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.envs.build.key_text import without_credentials
from tests.envs.build.packages import make_project

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def keys(tmp_path, monkeypatch):
    """The keys of a file with two values in place of `{}`, and of each variable."""

    def keys(text, name="r.txt", values=("first-1.0", "second-2.0")):
        found = set()
        for value in values:
            for variable in ("INDEX_TOKEN", "API_KEY", "S3_KEY", "AUTH_VERSION"):
                monkeypatch.setenv(variable, value)
            (tmp_path / name).write_text(text.replace("{}", value))
            found.add(read_request(tmp_path / name).key)
        return found

    return keys


@pytest.mark.parametrize(
    "line",
    [
        "tqdm @ https://one.example/t/tqdm-{}-py3-none-any.whl",
        "a @ https://one.example/t/{}/a.zip",
        "a\n-i https://one.example/t/{}/simple",
        "a @ git+https://one.example/t/a.git@{}",
        "a @ https://one.example/get?key=lib-{}.whl",
        "a @ https://one.example/get?token={}&name=a.zip",
        "a @ https://one.example/a.zip?key={}",
        "a @ https://one.example/a.zip?object_key={}",
        "a @ https://one.example/a.zip?compass={}",
        "a @ https://one.example/a.zip?token_version={}",
        "a @ https://one.example?file={}@1.zip",
        "a @ https://one.example:443?file={}@1.zip",
        "a @ git+ssh://{}@one.example/~/a.git",
        "a\n--no-index\n-f https://one.example/share?token={}",
        "a @ https://one.example/${S3_KEY}/a.zip",
        "a @ https://one.example/${AUTH_VERSION}/a.zip",
        "a @ https://one.example/${INDEX_TOKEN}.zip",
        "a @ https://one.example/{}.zip\n-i https://me:${INDEX_TOKEN}@one.example/simple",
    ],
)
def test_what_may_choose_the_content_is_in_the_key(keys, line):
    assert len(keys(line)) == 2


@pytest.mark.parametrize(
    "line",
    [
        "a\n-i https://me:{}@one.example/simple",
        "a\n-i https://me:pa/{}@one.example/simple",
        "a\n-i https://one.example/${INDEX_TOKEN}/simple",
        "a\n-i https://one.example/t/${API_KEY}/simple",
        "a @ https://one.example/a.zip?X-Amz-Signature={}",
        "a @ https://one.example/a-1-py3-none-any.whl?sv=1&sig={}#sha256=ab",
        "a @ https://one.example/a.zip?key=${API_KEY}",
        "a @ git+https://{}@one.example/a.git@v1",
    ],
)
def test_credentials_are_not(keys, line):
    assert len(keys(line)) == 1


def test_a_channel_may_be_in_a_folder_called_t(keys):
    assert len(keys("channels: ['https://one.example/t/{}']", "e.yml")) == 2
    assert len(keys("channels: ['https://one.example/t/{}/ours']", "e.yml", ["abc-1", "abc-2"])) == 1


def test_a_channel_name_stands_for_the_place_that_the_alias_gives_it(keys, monkeypatch):
    ours, mirrored = set(), set()
    for host in ("one", "two"):
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"https://{host}.example")
        ours |= keys("channels: [ours]", "e.yml")
        mirrored |= keys("dependencies: [a]", "e.yml")
    assert (len(ours), len(mirrored)) == (2, 1)


def test_a_file_that_becomes_executable(tmp_path):
    project = make_project(tmp_path / "project", "mine")
    before = read_request([str(project)]).key
    (project / "mine.py").chmod(0o755)
    assert read_request([str(project)]).key != before


def test_a_wheel_behind_a_local_page_of_links(keys, tmp_path):
    (tmp_path / "links.html").write_text('<a href="a-1-py3-none-any.whl">a</a>')
    found = set()
    for content in "12":
        (tmp_path / "a-1-py3-none-any.whl").write_text(content)
        found |= keys("a\n-f links.html")
    assert len(found) == 2


def test_an_archive_that_mixed_links_with_an_index_is_not_reused():
    released = "e482d4a7ec4eae6e069a77344937093a40ca9d88d4649484a8200300ec690511"
    assert read_request(["a", "-f https://one.example/wheels/"], "3.11").key != released


@given(st.lists(st.sampled_from(["/", "t", "/t/", "a.zip", "@", ":", "key", "=", "?key=", "&", "#", "1"])))
def test_the_path_and_plain_fields_are_kept(parts):
    url = "https://one.example/" + "".join(parts)
    assert without_credentials(url) == without_credentials(url.replace("//", "//me:pw@", 1)) == url
