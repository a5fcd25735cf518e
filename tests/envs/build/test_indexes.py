"""Where packages come from, with the real uv and two indexes on loopback."""

import sys
from types import SimpleNamespace

import pytest

from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.envs.build.uv import Uv
from airflow_pyspark_hetero.errors import BuildError, SettingsError
from tests.envs.build.packages import ARM, X86, make_project, make_sdist, make_wheel, serve_index
from tests.envs.build.running import install_wheels


@pytest.fixture
def places(tmp_path, home):
    """`ours` has fast 1, `theirs` has fast 3 and plain 3, and the folder `links` is empty."""
    folders = {name: tmp_path / name for name in ("ours", "theirs", "links")}
    for folder in folders.values():
        folder.mkdir()
    make_wheel(folders["ours"], "fast", "1")
    make_wheel(folders["theirs"], "fast", "3")
    make_wheel(folders["theirs"], "plain", "3")
    with serve_index(folders["ours"], "me:hunter2") as ours, serve_index(folders["theirs"]) as theirs:
        yield SimpleNamespace(
            ours=f"{ours.url}/simple",
            theirs=f"{theirs.url}/simple",
            page=f"{ours.url}/links",
            asked=theirs.requests,
            links=folders["links"],
        )


def versions(*lines):
    x86, arm = install_wheels(read_request(lines)).versions
    assert x86 == arm
    return x86


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_pip_variables(places, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", places.ours)
    assert versions("fast") == {"fast": "1"}
    monkeypatch.setenv("PIP_INDEX_URL", places.theirs)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{places.theirs}-empty {places.ours}")
    assert versions("fast", "plain") == {"fast": "1", "plain": "3"}


def test_pip_conf_as_it_is_saved(places, home):
    (home / ".pip").mkdir()
    text = f"[global]\r\nIndex_URL = {places.theirs}\r\n[install]\r\nextra-index-url =\r\n  {places.ours}\r\n"
    (home / ".pip/pip.conf").write_bytes(b"\xef\xbb\xbf" + f"# 镜像\r\n{text}".encode("gbk"))
    assert versions("fast", "plain") == {"fast": "1", "plain": "3"}


def main_index():
    return read_request(["a"]).indexes.uv_settings["index"][-1]["url"]


def test_each_place_of_pip_conf_beats_those_before(home, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(home / "venv"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(home / "named/pip.conf"))
    for number, place in enumerate(["system/pip", "etc", ".pip", ".config/pip", "venv", "named"]):
        write(home / place / "pip.conf", f"[global]\nindex-url = https://{number}.example")
        assert main_index() == f"https://{number}.example"
    monkeypatch.setenv("PIP_INDEX_URL", "https://variable.example")
    assert main_index() == "https://variable.example"
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    assert read_request(["a"]).indexes.identity == ()


@pytest.mark.parametrize("place", ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "user", "system", "UV_CONFIG_FILE"])
def test_uv_settings_beat_pip_and_the_file_beats_both(places, home, monkeypatch, place):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", places.ours)
    if place == "user":
        write(home / ".config/uv/uv.toml", f'[[index]]\nurl = "{places.theirs}"\ndefault = true')
    elif place == "system":
        write(home / "etc/uv/uv.toml", f'[pip]\nindex-url = "{places.theirs}"')
    elif place == "UV_CONFIG_FILE":
        write(home / "named.toml", f'index-url = "{places.theirs}"')
        monkeypatch.setenv(place, str(home / "named.toml"))
    else:
        monkeypatch.setenv(place, places.theirs)
    assert versions("fast") == {"fast": "3"}
    assert versions("fast", f"-i {places.ours}") == {"fast": "1"}


def test_a_named_uv_index_keeps_its_credentials(places, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", places.theirs)
    monkeypatch.setenv("UV_INDEX", "ours=" + places.ours.replace("me:hunter2@", ""))
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "hunter2")
    assert versions("fast") == {"fast": "1"}


def test_the_public_index_comes_last_even_as_an_extra(places, monkeypatch):
    monkeypatch.setattr(Uv, "_public_index", lambda _: places.theirs)
    monkeypatch.setenv("PIP_INDEX_URL", places.ours)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{places.theirs}/")
    assert versions("fast", "plain") == {"fast": "1", "plain": "3"}


def test_pip_no_index_and_find_links(places, monkeypatch):
    make_wheel(places.links, "fast", "2")
    monkeypatch.setenv("PIP_INDEX_URL", places.theirs)
    monkeypatch.setenv("PIP_FIND_LINKS", str(places.links))
    assert versions("fast", "plain") == {"fast": "2", "plain": "3"}
    monkeypatch.setenv("PIP_NO_INDEX", "Yes")
    with pytest.raises(BuildError, match="plain was not found"):
        versions("plain")


def test_pip_proxy(places, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_INDEX_URL", places.ours)
    monkeypatch.setenv("PIP_PROXY", places.theirs.removesuffix("/simple"))
    with pytest.raises(BuildError):
        versions("fast")
    assert places.asked[0].startswith("http://127.0.0.1")


@pytest.mark.parametrize("name", ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX"])
def test_the_workers_index_is_in_the_key_without_its_password(home, monkeypatch, name):
    public, bare = read_request(["a"]).key, read_request([]).key
    keys = []
    for url in ("https://me:1@one.example", "https://me:2@one.example", "https://two.example"):
        monkeypatch.setenv(name, url)
        keys.append(read_request(["a"]).key)
    assert keys[0] == keys[1] and len({public, *keys}) == 3
    assert read_request([]).key == bare


def test_only_settings_that_choose_packages_are_in_the_key(home, monkeypatch):
    plain = read_request(["a"]).key
    write(home / ".config/uv/uv.toml", 'cache-dir = "/somewhere"')
    for name, value in {"FIND_LINKS": f"{home} {home}/absent", "TIMEOUT": "9", "TRUSTED_HOST": "a"}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    keys = [read_request(["a"]).key]
    make_wheel(home, "a")
    keys.append(read_request(["a"]).key)
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2024-01-01")
    keys.append(read_request(["a"]).key)
    assert keys[0] == plain and len(set(keys)) == 3


@pytest.mark.parametrize("name", [".pip/pip.conf", ".config/uv/uv.toml"])
def test_broken_settings_stop_the_build_and_are_not_quoted(home, name):
    write(home / name, "index-url = https://me:hunter2@one.example")
    with pytest.raises(SettingsError, match=name) as caught:
        read_request(["a"])
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("kind", ["folder", "local page", "URL"])
@pytest.mark.parametrize("setting", ["-i", "--extra-index-url", "UV_INDEX"])
def test_a_linked_name_is_never_asked_of_an_index(places, tmp_path, monkeypatch, kind, setting):
    wheel = make_wheel(places.links, "fast", "1")
    write(places.links / "page.html", f'<a href="{wheel.name}">a</a>')
    make_wheel(tmp_path / "theirs", "top", requires=["fast"])
    links = {"folder": places.links, "local page": places.links / "page.html", "URL": places.page}[kind]
    lines = ["top", f"-f {links}", f"-i {places.theirs}"]
    if setting == "UV_INDEX":
        monkeypatch.setenv(setting, places.theirs)
        monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
    else:
        lines.append(f"{setting} {places.theirs}")
    assert versions(*lines) == {"top": "1.0", "fast": "1"}
    assert not [path for path in places.asked if "fast" in path]


def test_nor_is_a_linked_build_dependency(places, tmp_path):
    make_wheel(places.links, "fast", "1")
    make_sdist(tmp_path / "theirs", "fast", "4")
    project = make_project(tmp_path / "mine", "mine", before_build="import fast; assert fast.VERSION == '1'")
    write(project / "pyproject.toml", (project / "pyproject.toml").read_text().replace("[]", '["fast"]'))
    assert versions(str(project), f"-f {places.links}", f"-i {places.theirs}") == {"mine": "1.0"}
    assert not [path for path in places.asked if "fast" in path]


def test_a_cached_wheel_of_the_same_version_is_not_taken(places):
    versions("fast", f"-i {places.theirs}")
    make_wheel(places.links, "fast", "3", files={"fast.py": "ours"})
    request = read_request(["fast", f"-f {places.links}", f"-i {places.theirs}"])
    assert install_wheels(request).files["fast.py"] == b"ours"


def test_several_folders_may_hold_one_name(places, tmp_path):
    make_wheel(places.links, "fast", "2", X86)
    lines = ["fast", f"-f {places.links}", f"-i {places.theirs}"]
    with pytest.raises(BuildError, match=r"(?s)for aarch64.*--find-links comes only from there"):
        versions(*lines)
    make_wheel(tmp_path, "fast", "2", ARM)
    assert versions(*lines, f"-f {tmp_path}") == {"fast": "2"}
