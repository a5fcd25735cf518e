import pytest

from airflow_pyspark_hetero.envs.build.compiler import translate


@pytest.mark.parametrize(
    ("architecture", "given", "expected"),
    [
        ("x86_64", "-march=native -mtune=native -mavx2 -c a.c", "-mavx2 -c a.c"),
        ("aarch64", "-mcpu=native -msse4.2 -m64 -march=nocona -march=armv8-a+crc", "-march=armv8-a+crc"),
        (
            "x86_64",
            "-I /usr/include/libxml2 -L/usr/local/lib -isystem /usr/include -I/usr/src/a",
            "-I/usr/src/a",
        ),
        ("aarch64", "-I /host/include -L/host/lib -Wl,-rpath,/host/lib", "-I/target/include -L/target/lib"),
        ("aarch64", "-Wl,-rpath,$ORIGIN/lib -o a.so", "-Wl,-rpath,$ORIGIN/lib -o a.so"),
    ],
)
def test_nothing_of_the_building_machine_reaches_the_compiler(architecture, given, expected):
    assert translate(given.split(), architecture, {"/host": "/target"}) == expected.split()
