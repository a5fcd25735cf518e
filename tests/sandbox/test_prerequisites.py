import pytest

from airflow_pyspark_hetero.errors import SandboxError
from airflow_pyspark_hetero.sandbox import Options, emulation, prerequisites


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(prerequisites, "_SERVER_PATH", str(tmp_path))
    monkeypatch.setattr(prerequisites, "_JVM_FOLDER", tmp_path / "jvm")
    monkeypatch.setattr(emulation, "BINFMT", tmp_path)
    monkeypatch.setattr(emulation.Cpu, "libraries", tmp_path)
    return tmp_path


def install_java(machine, version):
    home = machine / "jvm" / version
    (home / "bin").mkdir(parents=True)
    (home / "bin" / "java").touch()
    (home / "release").write_text(f'JAVA_VERSION="{version}"\n')
    return home


@pytest.mark.parametrize(("host", "debian_name"), [("x86_64", "arm64"), ("aarch64", "amd64")])
def test_one_command_installs_all_that_is_missing(bare_machine, monkeypatch, host, debian_name):
    monkeypatch.setattr("platform.machine", lambda: host)
    with pytest.raises(SandboxError) as raised:
        prerequisites.check(Options())
    assert str(raised.value).splitlines()[1] == (
        "  sudo apt-get install maven util-linux bash default-jre-headless qemu-user-static "
        f"libc6-{debian_name}-cross libstdc++6-{debian_name}-cross"
    )


def test_a_secure_sandbox_also_needs_kerberos(bare_machine):
    with pytest.raises(SandboxError, match="krb5-kdc krb5-admin-server krb5-user"):
        prerequisites.check(Options(secure=True))


def test_missing_modules_name_the_extra(bare_machine, monkeypatch):
    monkeypatch.setattr(prerequisites, "find_spec", lambda name: name != "rattler")
    with pytest.raises(SandboxError, match=r"(?s)module rattler.*'airflow-pyspark-hetero\[build\]'"):
        prerequisites.check(Options())


def test_an_unsuitable_java_is_passed_over(bare_machine, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(install_java(bare_machine, "1.8.0_412")))
    install_java(bare_machine, "25")
    assert prerequisites.find_java() is None
    suitable = install_java(bare_machine, "21.0.4")
    assert prerequisites.find_java() == suitable


def test_without_namespaces_the_systems_qemu_is_used(bare_machine):
    with pytest.raises(SandboxError, match="sudo apt-get install qemu-user-static binfmt-support"):
        prerequisites.choose_private_binfmt()
    (bare_machine / f"qemu-{emulation.foreign_cpu().architecture}").write_text("enabled\n")
    assert prerequisites.choose_private_binfmt() is False


def test_other_host_cpus_are_refused(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "s390x")
    with pytest.raises(SandboxError, match="not s390x"):
        prerequisites.check(Options())
