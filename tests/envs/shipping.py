"""Shortcuts for the tests of shipped files."""

from airflow_pyspark_hetero.envs.shipped import check_shipped_files
from airflow_pyspark_hetero.hadoop.configuration import HadoopSettings
from airflow_pyspark_hetero.hadoop.file_systems import FileSystems
from tests.archives import elf

X86, ARM = elf("x86_64"), elf("aarch64")
X86_TAG, ARM_TAG = ".cpython-311-x86_64-linux-gnu.so", ".cpython-311-aarch64-linux-gnu.so"
FILE_SYSTEMS = FileSystems(HadoopSettings.from_environment({}))


def write(folder, entries):
    for name, content in entries.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def checked(architectures=("x86_64", "aarch64"), *, store=None, file_systems=FILE_SYSTEMS, **shipped):
    locations = {field: [str(each) for each in listed] for field, listed in shipped.items()}
    return check_shipped_files(locations, architectures, file_systems, store, python_version="3.11")
