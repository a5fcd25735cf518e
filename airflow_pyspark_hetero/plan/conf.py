"""The Spark settings that a job is submitted with."""

from __future__ import annotations

import re
from collections.abc import Mapping

from airflow_pyspark_hetero.containers.function_driver import RESULT_KEY
from airflow_pyspark_hetero.errors import SettingsError
from airflow_pyspark_hetero.plan.staged import StagedFiles
from airflow_pyspark_hetero.plan.tags import MAX_TAGS, Identity, uses_tags
from airflow_pyspark_hetero.secrets import holds_secret
from airflow_pyspark_hetero.settings import values
from airflow_pyspark_hetero.settings.cluster import ClusterConfig
from airflow_pyspark_hetero.settings.job import INTERPRETER_KEYS, SELECTOR, Job
from airflow_pyspark_hetero.store.entries import entry_name

ATTEMPTS_KEY = "spark.yarn.maxAppAttempts"
_EXCLUDED_KEY = "spark.yarn.exclude.nodes"
_SPARKS_REDACTION = "(?i)secret|password|token|access[.]?key"
# How often Spark looks, not what it gets.
_QUICKER_POLLING = {
    "spark.yarn.clientLaunchMonitorInterval": "100ms",
    "spark.yarn.scheduler.initial-allocation.interval": "50ms",
}
_VARIABLE_PREFIXES = ("spark.yarn.appMasterEnv", "spark.executorEnv")
_S3 = "spark.hadoop.fs.s3a"
_S3_KEYS = {
    "AWS_ACCESS_KEY_ID": f"{_S3}.access.key",
    "AWS_SECRET_ACCESS_KEY": f"{_S3}.secret.key",
    "AWS_SESSION_TOKEN": f"{_S3}.session.token",
}


def job_conf(job: Job, config: ClusterConfig, staged: StagedFiles, identity: Identity) -> dict[str, str]:
    effective = config.spark_conf
    # Airflow owns retries. A client-mode driver is not restarted with its application master.
    defaults = _QUICKER_POLLING | ({ATTEMPTS_KEY: "1"} if job.in_cluster else {})
    conf = {key: value for key, value in defaults.items() if key not in effective}
    conf |= _container_variables(job.variables)
    conf |= job.spec.conf
    conf |= _s3_keys(job.variables, config)
    conf |= {key: SELECTOR for key in INTERPRETER_KEYS if "PYSPARK_DRIVER" not in key or key in effective}
    # Their entries are in --files and --archives, which some Sparks add to them and others do not.
    conf |= {key: "" for key in ("spark.yarn.dist.files", "spark.yarn.dist.archives") if key in effective}
    conf |= dict.fromkeys(sites_python_paths(job, config, staged), "{{PWD}}")  # which is there anyway
    excluded = [*values.items(effective.get(_EXCLUDED_KEY), _EXCLUDED_KEY), *staged.excluded_nodes]
    optional = {
        _EXCLUDED_KEY: ",".join(excluded),
        "spark.yarn.archive": staged.spark_jars,
        "spark.yarn.am.nodeLabelExpression": job.spec.node_label,
        "spark.yarn.executor.nodeLabelExpression": job.spec.node_label,
        "spark.kerberos.renewal.credentials": "ccache" if job.spec.use_krb5ccache else None,
        "spark.yarn.tags": ",".join(_tags(job, config, staged, identity)),
        RESULT_KEY: staged.result_file,
    }
    return conf | {key: value for key, value in optional.items() if value}


def sites_python_paths(job: Job, config: ClusterConfig, staged: StagedFiles) -> dict[str, str]:
    """They would beat the shipped packages, so the hooks put them after those instead."""
    keys = [f"{prefix}.PYTHONPATH" for prefix in _VARIABLE_PREFIXES] if staged.hooks else []
    return {
        key: config.spark.defaults[key]
        for key in keys
        if key in config.spark.defaults and key not in job.spec.conf
    }


def redaction_of(secrets: Mapping[str, str], config: ClusterConfig) -> dict[str, str]:
    """Keeps these settings out of Spark's UI and event logs."""
    known = config.spark_conf.get("spark.redaction.regex", _SPARKS_REDACTION)
    return {"spark.redaction.regex": "|".join([known, *map(re.escape, secrets)])} if secrets else {}


def escaped_for_yarn(value: str) -> str:
    """YARN writes a variable between double quotes, after replacing its own markers in it."""
    return re.sub(
        r"(?<=\{)(?=\{)|(?<=\})(?=\})|(?<=<)(?=[A-Z_]+>)", '""', re.sub(r'[$`"\\]', r"\\\g<0>", value)
    )


def _container_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """For the JVMs. YARN copies these into logs that others may read, so secrets go only to Python."""
    return {
        f"{prefix}.{name}": escaped_for_yarn(value)
        for name, value in variables.items()
        if name != "PYTHONPATH" and not holds_secret(name, value)  # the selector adds the first after Spark's
        for prefix in _VARIABLE_PREFIXES
    }


def _s3_keys(variables: Mapping[str, str], config: ClusterConfig) -> dict[str, str]:
    """What Spark would make of the AWS variables, had they reached its JVMs."""
    given = {key: variables[name] for name, key in _S3_KEYS.items() if name in variables}
    conf = {key: value for key, value in given.items() if key not in config.spark_conf}
    providers = config.hadoop.conf.get("fs.s3a.aws.credentials.provider", "")
    if given and "EnvironmentVariable" in providers:
        kind = "Temporary" if "AWS_SESSION_TOKEN" in variables else "Simple"
        from_conf = f"org.apache.hadoop.fs.s3a.{kind}AWSCredentialsProvider"
        conf[f"{_S3}.aws.credentials.provider"] = re.sub(
            r"[\w.]*EnvironmentVariable\w*", from_conf, providers
        )
    return conf


def _tags(job: Job, config: ClusterConfig, staged: StagedFiles, identity: Identity) -> list[str]:
    used = [
        *staged.archives.values(),
        *staged.layers.values(),
        staged.spark_jars or "",
        staged.compiled_pyspark or "",
        staged.hooks or "",
    ]
    task, series, *spare = identity.tags
    ours = [task, series, *uses_tags(filter(None, map(entry_name, used)))]
    given = [source.get("spark.yarn.tags") for source in (config.spark.defaults, job.spec.conf)]
    theirs = list(dict.fromkeys(tag.lower() for tag in values.items(given, "spark.yarn.tags")))
    if len(theirs) + len(ours) > MAX_TAGS:
        raise SettingsError(
            f"spark.yarn.tags has {len(theirs)} tags; YARN allows {MAX_TAGS}, with our {len(ours)}. Drop one."
        )
    return [*theirs, *ours, *spare][:MAX_TAGS]
