import pytest

from airflow_pyspark_hetero.envs.build import trimming
from airflow_pyspark_hetero.envs.build.listing import ListedFile
from airflow_pyspark_hetero.errors import BuildError
from tests.envs.build.packages import listing_of


def test_naming_a_support_library_keeps_it_whole():
    paths = ["include/ssl.h", "lib/libssl.so.3", "share/doc/LICENSE", "share/man/ssl.1"]
    for named, left in [((), paths[1:3]), (["openssl"], paths[:3])]:
        listing = listing_of(dict.fromkeys(paths, ""), "openssl")
        trimming.trim_conda(listing, named)
        assert list(listing) == left


def test_helpers_for_other_cpus_are_dropped():
    listing = {
        "a/own.so": ListedFile("a", cpu="aarch64"),
        "a/other.so": ListedFile("a", cpu="x86_64"),
        "b/attach_amd64.so": ListedFile("b", cpu="x86_64"),
    }
    trimming.drop_foreign_binaries(listing, "aarch64")
    assert list(listing) == ["a/own.so"]


@pytest.mark.parametrize("path", ["a/core.so", "a/core.cpython-311-x86_64-linux-gnu.so"])
def test_a_package_with_only_the_wrong_code_is_refused(path):
    with pytest.raises(BuildError, match="x86_64 code, and nothing for aarch64"):
        trimming.drop_foreign_binaries({path: ListedFile("a", cpu="x86_64")}, "aarch64")


def test_links_that_lead_nowhere_are_dropped():
    good = {"lib/a": "real", "bin/b": "../lib/a", "lib64": "lib", "bin/c": "../lib64/a"}
    bad = {"lib/gone": "x", "lib/via": "gone", "lib/loop": "loop", "lib/out": "../../lib", "lib/root": "/lib"}
    listing = {path: ListedFile("a", link=link) for path, link in (good | bad).items()} | {
        "lib/real": ListedFile("a")
    }
    trimming.drop_broken_links(listing)
    assert set(listing) == {*good, "lib/real"}
