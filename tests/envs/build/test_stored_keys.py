"""Keys are a stored format: a build is found again by its key. These literals are release 0.1.0's."""

import pytest

from airflow_pyspark_hetero.envs.build import read_request

pytestmark = pytest.mark.usefixtures("home")

LISTS = {
    "5870d523a8abca759dbfa28da2ffa41a4bbbe1a22668a0e2fb314c36b6d3b645": [],
    "890a0cf1dd2422a7c4c795fa04c5d52f4d48eeca75e9a2411f16d80d67d531b1": ["pandas"],
    "d8fcc178070a1bc5eb009b2ea44bec5a405950868be958f9874c80f9e5fe4636": [
        "Pandas[Excel] == 2.2.3",
        "numpy<2",
        "ray; platform_machine=='x86_64'",
    ],
    "c30259d01bac8fd5b65c9f4fc41d00d2abafa60692349f542278ebcc3f7c9164": [
        "a==1 --hash=sha256:ab --hash=sha256:cd",
        "--require-hashes",
    ],
    "1e956b6815c5440680e9e002c177d93c45e226339ca14f0c918c98370c17a543": [
        "a",
        "--pre",
        "--only-binary :all:",
        "--trusted-host one.example",
    ],
    "f2b05b11dd15d8d810010b3bb04763b4632b08d5e463dc5b5c5b473a92d84887": [
        "a",
        "-i https://me:hunter2@one.example/simple",
        "--extra-index-url https://abc123@two.example:8443/simple",
    ],
    "33272881a52a0ab04c856a296c8b6923d88f4a45e00932f6277d63f96c85ab9c": [
        "a",
        "-i https://me:pa/ss@one.example/simple",
    ],
    "7211a0eec4e1027d802350a9d3ad4e2b23790e29f547af35c849ff5f67d396ee": [
        "a",
        "--no-index",
        "-f https://one.example/wheels/",
    ],
    "50130d00f9e7c0211b393becf58731f92262d1824ec7491776413e1338c10c8a": [
        "a @ https://one.example/a-1-py3-none-any.whl#sha256=ab"
    ],
    "6db0ac91651057e0a53d456aa761ae1797c78099553f15ddf2f3fdb0fb1179d8": [
        "a @ https://one.example/a.zip?id=1&private_token=abc"
    ],
    "5f59ba413fe00b1d6b54a48ab494cb56ad3d5440482689a2ae173c44472c7066": [
        "a @ https://one.example/a.zip?X-Amz-Credential=abc&X-Amz-Signature=abc&X-Amz-Security-Token=abc"
    ],
    "5c096d4299ae8a13e4fd287caa2473cf06b14a012f63cb2092cf93b8245c427e": [
        "a @ https://one.example/a.zip?AWSAccessKeyId=abc&Signature=abc ; python_version > '3'"
    ],
    "fe8fe6711b7d58e4dc57fc5999c67113f0c3c8372fc06198a8df1d42e12036e7": [
        "a @ git+ssh://git@one.example/a.git@v1#subdirectory=a",
        "git+https://me:p@ss@one.example/b.git",
    ],
}
TARGETS = {
    "4704cf8bfacd8bc9583452b9290f00fb3221971012519474addf2a356c612588": ("3.8", None, ["x86_64"]),
    "552c168f0e333a64d46c652f68d0a1c7a4c91e05de61375edd0882ec46354a04": ("3.12.4", "2.28", ["arm64"]),
}
FILES = {
    "49f6381ad0bd78d156bc4c1ad5a9b0fa1fa9c93a46bd7691661d6481f9350230": (
        "r.txt",
        "-i https://one.example/${INDEX_TOKEN}/simple\na==${A_VERSION}\n-c limits.txt",
    ),
    "33272881a52a0ab04c856a296c8b6923d88f4a45e00932f6277d63f96c85ab9c": (
        "r.txt",
        "-i https://me:${INDEX_TOKEN}@one.example/simple\na",
    ),
    "00605cdb5986dea758d12f8eed8718d5aeba9abc7647024ba957697c8588c6fa": (
        "r.txt",
        "./project[more]\na-1-py3-none-any.whl",
    ),
    "5733c1bf5e67953988246081430f25285f60d662c0bbbf32ea08489d00bfc688": ("r.txt", "--no-index\n-f .\na"),
    "89ec30c638528dfe28dc832560c88ec03eea21cd2e16016afca0f0c1fa98c0c0": (
        "e.yml",
        "dependencies: [python=3.11, numpy>=1.26, pip: [six]]\nvariables: {OMP_NUM_THREADS: 1}",
    ),
    "41c45028d03f752b5afe54a969a338971e3c52be838689a5f860438d21d30882": (
        "e.yml",
        "channels: [defaults, ours, 'https://one.example/t/abc-123/theirs']\ndependencies: [more::a]",
    ),
}
BESIDE = {
    "limits.txt": "b<2",
    "project/pyproject.toml": "[project]",
    "project/mine.py": "A = 1",
    "a-1-py3-none-any.whl": "wheel",
}


@pytest.mark.parametrize("key", LISTS)
def test_lists(key):
    for spark in (None, "3.5.10", "4.0.1", "4.3.0"):
        assert read_request(LISTS[key], "3.11", spark_version=spark).key == key


@pytest.mark.parametrize("key", TARGETS)
def test_targets(key):
    assert read_request(["pandas"], *TARGETS[key]).key == key


@pytest.mark.parametrize("key", FILES)
def test_files(key, tmp_path, monkeypatch):
    monkeypatch.setenv("INDEX_TOKEN", "abc-123")
    monkeypatch.setenv("A_VERSION", "1")
    (tmp_path / "project").mkdir()
    for name, text in [*BESIDE.items(), FILES[key]]:
        (tmp_path / name).write_text(text)
    assert read_request(tmp_path / FILES[key][0], "3.11").key == key
