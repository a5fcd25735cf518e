import shutil
import subprocess
import sys
import zlib

import pytest

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.build.listing import ListedFile
from tests.envs.build.packages import elf_header


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The bytes of a real library with much debugging data."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("library") / "libanswer.so"
    fields = "".join(f"int a_field_with_a_long_name_{number};" for number in range(30000))
    source = f"struct {{{fields}}} state; int answer(void) {{ return 42; }}"
    subprocess.run(
        ["cc", "-g", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source.encode(), check=True
    )
    return path.read_bytes()


def examined(path, content):
    path.write_bytes(content)
    entry = ListedFile("demo", str(path), size=len(content))
    entry.read_digest_and_cpu()
    return entry


def test_a_library_shrinks_and_still_loads_and_links(library, tmp_path):
    entry = examined(tmp_path / "libanswer.so", library)
    assert entry.cpu == host_architecture()
    assert entry.size == len(entry.read())
    assert len(zlib.compress(entry.read())) < len(zlib.compress(library)) / 10
    (tmp_path / "cut.so").write_bytes(entry.read())
    script = "import ctypes; raise SystemExit(ctypes.CDLL('./cut.so').answer())"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 42
    program = b"int answer(void); int main(void) { return answer(); }"
    subprocess.run(["cc", "-xc", "-", "-xnone", "./cut.so"], input=program, cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path).returncode == 42


def test_unusual_files_are_left_as_they_are(library, tmp_path):
    for name, content in {
        "signed.so": library + b"signature",
        "truncated.so": library[:-100],
        "fips.so": library,
        "bare.so": elf_header("aarch64") + bytes(len(library)),
    }.items():
        assert examined(tmp_path / name, content).read() == content
