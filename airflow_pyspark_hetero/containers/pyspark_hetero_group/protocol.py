"""The files through which tasks and their group's driver talk. Deferred tasks rely on them: a stored format.

<application id>/inbox/<job>.request   what to run, in JSON. The driver removes it once it has been taken
<application id>/inbox/<job>.stop      end this job, or never start it
<application id>/inbox/close           end the application as soon as nothing runs
<application id>/<job>/started         written before the job's process starts
<application id>/<job>/out.<number>    a piece of the job's output
<application id>/<job>/end.<outcome>   the last piece. The outcome is an exit code, or one of the words below

A file gets its name only once it is whole.
"""

from __future__ import annotations

import re

INBOX, CLOSE, STARTED, PARTIAL = "inbox", "close", "started", ".part"
REQUEST, STOP, OUTPUT, END = ".request", ".stop", "out.", "end."
STOPPED, NOT_STARTED = "stopped", "not-started"
TASK_KEY, POOL_KEY = "spark.hetero.task", "spark.scheduler.pool"

# Spark reads these once, as an application starts, or for all of its sessions together.
_APPLICATION_SETTING = re.compile(
    r"""spark\.(
      archives|authenticate|blacklist|blockManager|broadcast|buffer|checkpoint|cleaner|decommission|default
      |driver|dynamicAllocation|eventLog|excludeOnFailure|executor|executorEnv|extraListeners|files|hadoop
      |hive|io|jars|kerberos|kryo|kryoserializer|local|locality|log|master|memory|metrics|network|plugins
      |port|pyspark|python|rdd|redaction|reducer|resources|rpc|scheduler|security|serializer|shuffle
      |speculation|ssl|stage|storage|submit|task|ui|yarn
      |sql\.(catalogImplementation|extensions|globalTempDatabase|hive\.metastore|warehouse)
    )(\.|$)""",
    re.VERBOSE,
)


def is_application_setting(key: str) -> bool:
    return bool(_APPLICATION_SETTING.match(key))


def describe_refusal(wish: str) -> str:
    return (
        f"{wish}, which only a new Spark application can give. "
        "Give it to the HeteroPySparkTaskGroup, or move this task out of the group."
    )
