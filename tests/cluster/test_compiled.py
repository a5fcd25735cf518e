"""Packages with no wheel, compiled on this machine and run on both nodes."""

import pytest

from tests.cluster.jobs import FOREIGN, NATIVE, reported, run
from tests.envs.build import native_projects as projects

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

PUBLISHED = ["crcmod==1.7", "jieba_fast==0.53", "thriftpy2==0.4.16", "annoy==1.17.3", "numpy"]
JOB = """
while sc._jsc.sc().getExecutorMemoryStatus().size() < 3:
    time.sleep(0.2)

def use(_):
    import _jieba_fast_functions_py3, annoy, crcmod._crcfunext, crcmod.predefined, jieba_fast
    import in_c, in_cxx, in_cython
    from thriftpy2.protocol import cybin
    from thriftpy2.transport.memory import TCyMemoryBuffer

    index = annoy.AnnoyIndex(2, "euclidean")
    for item in range(10):
        index.add_item(item, [item, 0])
    index.build(2)
    cybin.write_val(buffer := TCyMemoryBuffer(), 8, 258)
    with open("words.txt", "w", encoding="utf-8") as words:
        words.write("北京 9\\n大学 9\\n")
    time.sleep(2)
    results = [
        [module.answer() for module in (in_c, in_cxx, in_cython)],
        crcmod.predefined.mkCrcFun("crc-32")(b"123456789"),
        index.get_nns_by_vector([6.9, 0], 2),
        buffer.getvalue().hex(),
        jieba_fast.Tokenizer("words.txt").lcut("北京大学", HMM=False) == ["北京", "大学"],
    ]
    return [(platform.machine(), results)]

report(results=dict(sc.parallelize(range(2), 2).mapPartitions(use).collect()))
"""


def test_compiled_packages_give_the_same_on_both_nodes(sandbox, tmp_path, task_log):
    folders = [make(tmp_path) for make in (projects.in_c, projects.in_cxx, projects.in_cython)]
    requirements = [*PUBLISHED, *map(str, folders)]
    run(tmp_path, JOB, requirements=requirements, python_version="3.11", num_executors=2)
    expected = [[42, 42, 42], 0xCBF43926, [7, 6], "00000102", True]
    assert reported(task_log)["results"] == {NATIVE: expected, FOREIGN: expected}
