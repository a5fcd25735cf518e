"""Turns a failed job's output into a message that leads with the cause."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

MAX_CAUSE_LINES = 40
_DIAGNOSTIC_LINES = 8
_TRACEBACK = "Traceback (most recent call last):"
_JAVA_FRAME = re.compile(r"\s+(at [\w$./]+.*\(.*\)|\.\.\. \d+ more)")
SAYS_NO_CAUSE = re.compile(
    r"exited unexpectedly|failed to connect back|EOFException|Connection reset|Broken pipe"
)
_JAVA_ERROR = re.compile(r'Exception in thread "|Error: ')
_USAGE_ERROR = re.compile(r"\S+( \w+)?: error: ")  # argparse's
_SYNTAX_ERROR_PLACE = re.compile(r'  File ".*", line \d+')  # in the job's own file it has no traceback
_AFTER_MESSAGE = re.compile(r'\d\d/\d\d/\d\d \d\d:|\d{4}-\d\d-\d\d[ T]\d\d:|\{"ts"|Driver stacktrace:')
_DRIVER_EXITED = re.compile(
    r"User application exited|exited with +exitCode: (0|1|10|13|15)\b|Shutdown hook called"
)

# The first that matches wins, so causes come before their consequences.
_REMEDIES = {
    r"select_python\.sh: .* is (\w+), and this job has no environment": (
        r"Add an environment for \1 to envs or the connection."
    ),
    r"UnsatisfiedLinkError.*(?:can't load (?:AMD|AARCH|IA|ARM)|wrong ELF class)": (
        "A jar's native library is for another CPU than the node's: use a release of that jar that "
        "has one for each CPU. `pyspark-hetero check --jars` names the jar."
    ),
    r"([\w.+-]+): cannot open shared object file": (
        r"If \1 is there, it is for another CPU than the node's, which Linux reports as missing: "
        "ship one for each CPU with files_by_architecture, or list its project in requirements."
    ),
    r"version `GLIBC_([\d.]+)' not found": (
        r"A node's glibc is older than \1: set the connection's glibc to the oldest that "
        "`pyspark-hetero probe` reports, and build again."
    ),
    r"ELF load command (?:alignment|address/offset) not |Unsupported system page size": (
        "A library was built for 4 KiB pages and the node uses larger ones: "
        "use another version of that package (`pyspark-hetero check` names it)."
    ),
    r"PYTHON_VERSION_MISMATCH|Python in worker has different version": (
        "The driver and the workers run different Python versions: "
        "drop driver_python, or give every environment the same version."
    ),
    r"changed on src filesystem|Resource \S+ changed on": (
        "An archive was overwritten while the job ran: give each version its own name, "
        "or pass a local file, which is stored by content."
    ),
    r"[Uu]nknown queue|Queue \S+ does not exist": (
        "YARN has no such queue: correct yarn_queue or the connection's queue."
    ),
    r"(?i)beyond (?:the ')?(?:physical|virtual)'? memory|for exceeding \w* ?memory limits": (
        "A container went over its memory, which includes Python's: "
        "raise spark.executor.memoryOverhead or spark.driver.memoryOverhead in conf."
    ),
    r"ModuleNotFoundError: No module named '([\w.]+)'": (
        r"The job's environment has no module \1: add its package to requirements or the archives, "
        "or ship your own code with py_files."
    ),
    r"Exec format error|python[\d.]*: \d+: Syntax error": (
        "A program for one CPU was started on another: run `pyspark-hetero check` on the archives."
    ),
}


def explain(
    ending: str,
    printed: Sequence[str],
    diagnostics: str = "",
    spark_lines: Sequence[str] = (),
    *,
    hidden_cause: Sequence[str] = (),
    remedy: str | None = None,
) -> str:
    """`ending` says how the job ended. `printed` is its own output, and `spark_lines` Spark's log.

    `hidden_cause` is what an executor's log says of a Python worker that crashed.
    """
    from_yarn = _without_java_frames(diagnostics.splitlines())[:_DIAGNOSTIC_LINES]
    from_job = _selector_message(printed) or _python_error(printed)
    if diagnostics and not _DRIVER_EXITED.search(diagnostics):  # YARN or Spark ended it, whatever it printed
        cause = from_yarn
    else:
        cause = from_job or _java_error(spark_lines) or _last_words(printed) or from_yarn
    if hidden_cause and SAYS_NO_CAUSE.search("\n".join(cause)):
        cause = [
            *hidden_cause,
            "That is from an executor's log. The driver saw only that its worker crashed.",
        ]
    cause = _without_java_frames(cause or spark_lines[-10:])
    if len(cause) > MAX_CAUSE_LINES:
        cause = [*cause[: MAX_CAUSE_LINES // 2], "  ...", *cause[-MAX_CAUSE_LINES // 2 :]]
    shown = "\n".join(cause).strip()
    remedy = remedy or _remedy(f"{shown}\n{diagnostics}")
    remedy = remedy or _remedy("\n".join([*printed, *spark_lines]), strict=True)
    return "\n".join(filter(None, [shown, remedy, ending]))


def task_error(lines: Sequence[str], *, only_pythons: bool = False) -> list[str]:
    """The cause in a failed task's message, or in its executor's log."""
    crash = [line for line in lines if line.startswith("Fatal Python error")][-1:]
    from_python = _selector_message(lines) or crash or _python_error(lines)
    return from_python or ([] if only_pythons else _without_java_frames(lines)[:1])


def _remedy(evidence: str, *, strict: bool = False) -> str | None:
    for pattern, remedy in _REMEDIES.items():
        # Jobs often print, and survive, a failed optional import.
        if (match := re.search(pattern, evidence)) and not (strict and "ModuleNotFound" in pattern):
            return match.expand(remedy)
    return None


def _python_error(output: Sequence[str]) -> list[str]:
    """The last one, which for a failed task is the worker's: its message first, and then where it arose."""
    for start in reversed(range(len(output))):
        if _USAGE_ERROR.match(output[start]):
            return [output[start]]
        if output[start].rstrip().endswith(_TRACEBACK):
            return _message_first(output[start + 1 :])
        if _SYNTAX_ERROR_PLACE.fullmatch(output[start]) and (start == 0 or output[start - 1][:1] != " "):
            return _message_first(output[start:])
    return []


def _message_first(traceback: Sequence[str]) -> list[str]:
    frames: list[str] = []
    message: list[str] = []
    for line in traceback:
        if not message and (line.startswith(" ") or not line):
            frames += [line] if line else []
        elif not _AFTER_MESSAGE.match(line):
            message.append(line)
        elif message:
            break
    return [*_without_java_frames(message)[: MAX_CAUSE_LINES // 2], *frames]


def _selector_message(output: Sequence[str]) -> list[str]:
    return [line for line in output if line.lstrip().startswith("select_python.sh: ")][-1:]


def _last_words(output: Sequence[str]) -> list[str]:
    """As after sys.exit("...")."""
    *before, last = [line for line in output if line.strip()][-5:] or [""]
    return [last, *(["Before that, the job printed:", *before] if before else [])] if last else []


def _java_error(output: Sequence[str]) -> list[str]:
    starts = [index for index, line in enumerate(output) if _JAVA_ERROR.match(line)]
    return (
        list(takewhile(lambda line: not _AFTER_MESSAGE.match(line), output[starts[-1] :])) if starts else []
    )


def _without_java_frames(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if line.strip() and not _JAVA_FRAME.match(line)]
