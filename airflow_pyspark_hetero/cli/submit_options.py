"""spark-submit's options and ours, read into a job."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.plan.plan import ENVIRONMENT_ALIASES, SELECTOR_NAME
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.job import INTERPRETER_KEYS
from airflow_pyspark_hetero.settings.spec import JobSpec, argument_cleaners

log = logging.getLogger(__name__)

_SAME_NAME = (
    *("deploy-mode", "name", "jars", "packages", "exclude-packages", "repositories", "py-files", "files"),
    *("archives", "properties-file", "driver-memory", "driver-class-path", "executor-memory", "proxy-user"),
    *("executor-cores", "total-executor-cores", "num-executors", "principal", "keytab"),
)
_OTHER_NAME = {"queue": "yarn_queue", "class": "java_class"}
_AS_CONF = {
    "driver-cores": "spark.driver.cores",
    "driver-java-options": "spark.driver.extraJavaOptions",
    "driver-library-path": "spark.driver.extraLibraryPath",
}
_NOT_A_YARN_JOB = ("--kill", "--status", "--remote", "--supervise")
_SWITCHES = ("--verbose", "-v", "--dry-run", "--help", "-h", "--supervise")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.usage = "%(prog)s [spark-submit's options] [ours] APPLICATION [ARGUMENTS]"
    ours = parser.add_argument_group("environments and adoption").add_argument
    ours("--requirements", metavar="FILE", help="build the environments from this file")
    ours("--env", metavar="ARCH=LOCATION", action="append", help="a ready archive; may be repeated")
    ours("--python", metavar="VERSION", dest="python_version", help="the Python to build")
    ours("--glibc", metavar="VERSION", help="the oldest among the nodes")
    ours("--arch", dest="architectures", metavar="ARCH", action="append", help="build only for this CPU")
    ours("--conn-id", help="take settings from this Airflow connection")
    ours("--id", metavar="NAME", help="a second call with this name adopts the first one's application")
    ours("--dry-run", action="store_true", help="print the command, and touch nothing")
    sparks = parser.add_argument_group("as in spark-submit").add_argument
    sparks("--master", default="yarn", help="only yarn")
    sparks("--conf", "-c", metavar="KEY=VALUE", action="append", default=[])
    sparks("--verbose", "-v", action="store_true")
    for option in (*_SAME_NAME, *_OTHER_NAME, *_AS_CONF):
        sparks(f"--{option}", metavar="VALUE", dest=(_OTHER_NAME | _AS_CONF).get(option))
    parser.add_argument("job", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def attach_values(words: Sequence[str]) -> list[str]:
    """spark-submit takes any word as an option's value, and argparse none that starts with a dash."""
    attached: list[str] = []
    rest = iter(words)
    for word in rest:
        if word.partition("=")[0] in _NOT_A_YARN_JOB:
            raise SettingsError(f"{word} does not submit a job to YARN. Use spark-submit for it.")
        if not word.startswith("-"):
            return [*attached, "--", word, *rest]
        value = None if word in _SWITCHES or "=" in word else next(rest, None)
        attached.append(word if value is None else f"{'--conf' if word == '-c' else word}={value}")
    return attached


def read_spec(options: argparse.Namespace) -> JobSpec:
    given: dict[str, Any] = {name: it for name, it in vars(options).items() if name in argument_cleaners()}
    if not (job := options.job[1:] if options.job[:1] == ["--"] else options.job):
        raise SettingsError("No application is given. Put the job's Python file after the options.")
    if options.master not in ("yarn", "yarn-client", "yarn-cluster"):
        raise SettingsError(f"--master is {options.master}, but this runs only on YARN. Leave it out.")
    if malformed := [each for each in options.conf if "=" not in each]:
        raise SettingsError(f"--conf {malformed[0]} has no value. Write --conf KEY=VALUE.")
    given["conf"] = dict(each.split("=", 1) for each in options.conf)
    given["conf"] |= {key: it for key in _AS_CONF.values() if (it := getattr(options, key)) is not None}
    given["deploy_mode"] = options.deploy_mode or options.master.partition("-")[2]
    given["envs"] = values.locations_from_words(options.env, "--env") if options.env else None
    spec = JobSpec.parse(application=job[0], application_args=job[1:], **given)
    return spec if spec.envs or spec.requirements else _without_hand_recipe(spec)


def _without_hand_recipe(spec: JobSpec) -> JobSpec:
    """A script that ships ENV_X86 and ENV_ARM with a selector of its own has named its environments."""
    by_alias = {each.partition("#")[2]: each for each in spec.archives}
    named = {cpu: by_alias[alias] for cpu, alias in ENVIRONMENT_ALIASES.items() if alias in by_alias}
    if not named:
        return spec
    log.info("Taking %s as the environments, with our own %s", " and ".join(named.values()), SELECTOR_NAME)
    return replace(
        spec,
        envs={cpu: each.partition("#")[0] for cpu, each in named.items()},
        archives=tuple(each for each in spec.archives if each not in named.values()),
        files=tuple(each for each in spec.files if not each.endswith(SELECTOR_NAME)),
        conf={
            key: it for key, it in spec.conf.items() if not (key in INTERPRETER_KEYS and SELECTOR_NAME in it)
        },
    )
