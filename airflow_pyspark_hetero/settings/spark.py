"""The Spark installation on this machine, and the site's settings for it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import javaproperties

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.settings.wrapper import WrapperAnswer, ask_wrapper, parse_variables


@dataclass(frozen=True)
class SparkInstallation:
    """`home` and `version` are None behind a wrapper script that does not give them away."""

    command_name: str
    binary: str | None
    home: Path | None
    version: str | None
    environment: Mapping[str, str] = field(repr=False)
    """What Spark's own classes run with."""
    launch_environment: Mapping[str, str] = field(repr=False)
    """What `binary` is started with. It differs behind a wrapper, which adds the rest by itself."""
    defaults: Mapping[str, str] = field(repr=False)
    properties_file: str | None
    """The job's own, which replaces spark-defaults.conf."""

    @property
    def release(self) -> tuple[int, ...] | None:
        return tuple(map(int, self.version.split(".")[:2])) if self.version else None

    def require_binary(self) -> str:
        if self.binary is None:
            raise SettingsError(
                f"{self.command_name} is not on this machine's PATH. Install Spark, or add its bin "
                "folder to PATH (in env_vars, for one task)."
            )
        return self.binary


def find_spark(
    command_name: str, chosen: Mapping[str, str], properties_file: str | None, named_home: str | None
) -> SparkInstallation:
    """`chosen` holds the task's and connection's variables, which beat even spark-env.sh."""
    given = {**os.environ, **chosen}
    binary = shutil.which(command_name, path=given.get("PATH"))
    binary = binary and os.path.abspath(binary)
    is_wrapper = binary is not None and not _version(Path(binary).resolve().parent.parent)
    answer = WrapperAnswer()
    if named_home and not _version(Path(named_home)):
        raise SettingsError(f"spark_home is {named_home}, which has no jars/spark-core_*.jar. Correct it.")
    if is_wrapper and not named_home:
        answer = ask_wrapper(str(binary), given)
        named_home = answer.variables.get("SPARK_HOME")
    elif not is_wrapper:  # Spark's own script goes by the variable too
        named_home = given.get("SPARK_HOME") or (binary and str(Path(binary).resolve().parent.parent))
    home = Path(named_home).absolute() if named_home and _version(Path(named_home)) else None
    environment = {**given, **answer.variables}
    if home:
        environment["SPARK_HOME"] = str(home)
        environment["SPARK_CONF_DIR"] = environment.get("SPARK_CONF_DIR") or str(home / "conf")
        environment = _with_spark_env(environment, {} if is_wrapper else chosen)
    conf_folder = environment.get("SPARK_CONF_DIR")
    defaults_file = properties_file or answer.properties_file
    defaults = _read_properties(defaults_file or (conf_folder and f"{conf_folder}/spark-defaults.conf"))
    return SparkInstallation(
        command_name=command_name,
        binary=binary,
        home=home,
        version=_version(home) if home else None,
        environment=environment,
        launch_environment=given if is_wrapper else environment,
        defaults=defaults | dict(answer.conf),
        properties_file=properties_file,
    )


def _version(home: Path) -> str | None:
    names = " ".join(path.name for path in home.glob("jars/spark-core_*.jar"))
    match = re.search(r"spark-core_[\d.]+-(\d+\.\d+\.\d+)", names)
    return match[1] if match else None


def _with_spark_env(environment: dict[str, str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Spark skips spark-env.sh when told that it was loaded, so we see, and settle, what it sets."""
    script = Path(environment["SPARK_CONF_DIR"], "spark-env.sh")
    if script.is_file() and not environment.get("SPARK_ENV_LOADED"):
        command = ["bash", "-c", 'set -a; . "$1" >&2; exec env -0', "bash", str(script)]
        try:
            result = subprocess.run(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=60,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise SettingsError(
                f"{script} cannot be run: {error}. Correct it, or set spark_conf_dir."
            ) from None
        environment = parse_variables(result.stdout)
        for name, value in chosen.items():
            if not environment.get(name, "").startswith(value + os.pathsep):  # it may add to a list
                environment[name] = value
    return {**environment, "SPARK_ENV_LOADED": "1"}


def _read_properties(path: str | None) -> dict[str, str]:
    if not path or not os.path.isfile(path):
        return {}
    try:
        # As in Spark, a byte that is not UTF-8 spoils only its own line.
        found = javaproperties.loads(Path(path).read_text(encoding="utf-8-sig", errors="replace"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path} cannot be read: {error}. Correct it.") from None
    return {key: value.strip() for key, value in found.items()}
