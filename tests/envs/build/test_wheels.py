import subprocess
import sys

import pytest

from airflow_pyspark_hetero.envs.build import read_request
from airflow_pyspark_hetero.errors import BuildError
from tests.envs.build.packages import (
    ARM,
    NEW_ARM,
    X86,
    elf_header,
    make_project,
    make_sdist,
    make_wheel,
    serve_index,
    sha256,
)
from tests.envs.build.running import install_wheels

COMPILES = "subprocess.run([os.environ.get('CC', 'true')], check=True)"


@pytest.fixture
def files(tmp_path, home):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def index(files):
    with serve_index(files, "me:hunter2") as server:
        yield server


@pytest.fixture
def install(index, tmp_path):
    """Gives the versions for x86_64 and aarch64, and leaves the last one's files in `install.files`."""

    def install(*lines, glibc=None, refresh=False, spark=None):
        request = read_request([f"-i {index.url}/simple", *lines], glibc=glibc, spark_version=spark)
        installed = install_wheels(request, tmp_path / "conda", refresh)
        install.files = installed.files
        return installed.versions

    return install


def test_drift_ends_at_the_newest_release_with_wheels_everywhere(files, install, task_log):
    for version, tags in {"1": [X86, ARM], "2": [ARM], "3": [X86, NEW_ARM]}.items():
        for tag in tags:
            make_wheel(files, "fast", version, tag)
    make_sdist(files, "fast", "3")
    assert install("fast") == [{"fast": "1"}] * 2
    assert task_log == ["Using fast 1. A newer glibc would give 3."]
    assert install("fast", glibc="2.30") == [{"fast": "3"}] * 2


def test_no_common_version(files, install):
    make_wheel(files, "fast", "2", X86)
    make_wheel(files, "fast", "1", ARM)
    with pytest.raises(BuildError, match=r"fast resolves to 2 on x86_64 and 1 on aarch64.*a marker"):
        install("fast")


def test_markers_may_split_versions_even_in_a_dependency(files, install):
    split = ["part==2; platform_machine == 'x86_64'", "part==1; platform_machine != 'x86_64'"]
    make_wheel(files, "top", requires=split)
    for name, version in [("part", "1"), ("part", "2"), ("intel", "1")]:
        make_wheel(files, name, version)
    x86, arm = install("top", "intel; platform_machine == 'x86_64'")
    assert (x86, arm) == ({"top": "1.0", "part": "2", "intel": "1"}, {"top": "1.0", "part": "1"})


def test_pure_source_beats_an_older_wheel(files, install):
    make_wheel(files, "plain", "1")
    make_sdist(files, "plain", "2")
    assert install("plain") == [{"plain": "2"}] * 2


def test_native_release_with_no_wheel_for_one_target(files, install):
    make_wheel(files, "fast", "1", X86)
    make_sdist(files, "fast", "1")
    with pytest.raises(BuildError, match="no compiler for aarch64"):
        install("fast")


@pytest.mark.parametrize(
    "step",
    [COMPILES, COMPILES.replace("True", "False"), f"files['x.so'] = {elf_header('x86_64')}"],
    ids=["compiles", "tries to", "bundles"],
)
def test_native_source_is_never_shared_between_cpus(files, install, step):
    make_sdist(files, "fast", before_build=step)
    with pytest.raises(BuildError, match="no compiler for x86_64"):
        install("fast")


def test_a_wheel_is_preferred_to_compiling(files, install):
    make_wheel(files, "fast", "1")
    make_sdist(files, "fast", "2", before_build=COMPILES)
    assert install("fast") == [{"fast": "1"}] * 2


@pytest.mark.packages
def test_pyspark_is_left_out_but_steers_its_users(files, index, install):
    for version, needs in {"3.2": ">=3.5,<3.6", "3.3": ">=3.5.3,<3.6", "4.0": ">=4,<4.1"}.items():
        make_wheel(files, "delta_spark", version, requires=[f"pyspark{needs}"])
    make_wheel(files, "numpy")
    assert install("delta-spark", "pyspark[ml]")[0] == {"delta-spark": "4.0", "numpy": "1.0"}
    assert install("delta-spark", "pyspark==3.5.3.post1")[0] == {"delta-spark": "3.3"}
    assert install("delta-spark", spark="3.5.1-vendor")[0] == {"delta-spark": "3.2"}
    assert not [path for path in index.requests if "pyspark" in path]


def test_a_project_is_built_from_a_copy_and_follows_edits(install, tmp_path):
    for module in ("VALUE = 1\n", "VALUE = 2\n"):
        project = make_project(tmp_path / "my project", "mine", module=module)
        assert install(f"-e {project}[more]") == [{"mine": "1.0"}] * 2
        assert install.files["mine.py"] == module.encode()
    assert not (project / "left-by-the-build").exists()


@pytest.mark.parametrize(
    "lines", [["{wheel}[more]"], ["-f {wheel.parent}", "mine[more]"]], ids=["path", "folder"]
)
def test_a_local_wheel_follows_edits(files, install, tmp_path, lines):
    make_wheel(files, "bonus")
    for module in (b"VALUE = 1", b"VALUE = 2"):
        wheel = make_wheel(tmp_path, "mine", requires=["bonus; extra == 'more'"], files={"mine.py": module})
        assert install(*(line.format(wheel=wheel) for line in lines)) == [{"mine": "1.0", "bonus": "1.0"}] * 2
        assert install.files["mine.py"] == module


def test_a_git_repository(install, tmp_path):
    make_project(tmp_path / "repository/inner", "mine")
    git = ["git", "-C", tmp_path / "repository", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *command], check=True)
    assert install(f"mine @ git+file://{tmp_path}/repository#subdirectory=inner") == [{"mine": "1.0"}] * 2


def test_hashes_are_checked_for_each_architecture(files, install):
    x86, arm = (f"--hash=sha256:{sha256(make_wheel(files, 'fast', '1', tag))}" for tag in (X86, ARM))
    assert install(f"fast==1 {x86} {arm}") == [{"fast": "1"}] * 2
    with pytest.raises(BuildError, match=r"(?s)for aarch64.*each architecture's wheel"):
        install(f"fast==1 {x86}")


@pytest.mark.parametrize("as_dependency", [False, True])
def test_credentials_open_a_url_and_reach_no_file(files, install, tmp_path, as_dependency):
    wheel = make_wheel(files, "private")
    with serve_index(files, "other:hunter3") as server:
        line = f"private @ {server.url}/files/{wheel.name}"
        found = install(str(make_wheel(tmp_path, "top", requires=[line])) if as_dependency else line)
    assert [each["private"] for each in found] == ["1.0"] * 2
    assert not any(b"hunter" in content for content in install.files.values())


def test_an_error_names_the_url_without_credentials(index, install):
    with pytest.raises(BuildError, match=r"127\.0\.0\.1") as caught:
        install(f"absent @ {index.url}/files/absent-1-py3-none-any.whl")
    assert "hunter2" not in str(caught.value)


def test_refresh_sees_a_release_that_the_cached_page_hides(files, install):
    make_wheel(files, "plain", "1")
    install("plain")
    make_wheel(files, "plain", "2")
    assert install("plain")[0] == {"plain": "1"}
    assert install("plain", refresh=True)[0] == {"plain": "2"}


def test_conda_packages_meet_and_limit_dependencies(files, install, tmp_path):
    info = tmp_path / f"conda/lib/python3.{sys.version_info.minor}/site-packages/base-1.5.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: Base\nVersion: 1.5\n")
    make_wheel(files, "top", "1", requires=["base>=1"])
    make_wheel(files, "top", "2", requires=["base>=2"])
    make_wheel(files, "base", "2")
    assert install("top") == [{"top": "1"}] * 2
