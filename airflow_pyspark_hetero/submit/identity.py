"""The YARN tags by which a task finds its own applications, whatever became of its worker."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from airflow_pyspark_hetero.digests import digest_of_text

_USES = "hetero-uses-"
_SHORT_NAME = 8
_NAMES_PER_TAG = 9  # a tag has at most 100 characters


@dataclass(frozen=True)
class Identity:
    """`task` spans all tries of one task in one run. `round` spans a try and its retries, until a clear."""

    task: str
    round: str
    is_first_try: bool = True
    may_adopt: bool = False

    @classmethod
    def unique(cls) -> Identity:
        return cls(uuid.uuid4().hex, uuid.uuid4().hex)

    @classmethod
    def of_try(cls, task: str, try_number: int, max_tries: int, retries: int, start: str = "") -> Identity:
        """`start` stands for the run's latest start, and replaces `task`, which may change between tries."""
        # A clear raises max_tries; a retry does not.
        starts_round = try_number <= 1 or try_number == max_tries - retries + 1
        round_ = digest_of_text(start or task, max_tries)
        return cls(task, round_, try_number <= 1, may_adopt=not starts_round)

    @property
    def task_tag(self) -> str:
        return f"hetero-task-{self.task}"

    @property
    def round_tag(self) -> str:
        return f"hetero-round-{self.round}"

    @property
    def either_tag(self) -> str:
        """YARN matches any tag in a list."""
        return f"{self.task_tag},{self.round_tag}"


def uses_tags(entry_names: Iterable[str]) -> list[str]:
    """Tells `store prune` which entries a running application needs."""
    short = sorted({name[:_SHORT_NAME] for name in entry_names})
    groups = [short[start : start + _NAMES_PER_TAG] for start in range(0, len(short), _NAMES_PER_TAG)]
    return [_USES + "-".join(group) for group in groups]


def is_used(entry_name: str, tags: Iterable[str]) -> bool:
    return any(tag.startswith(_USES) and entry_name[:_SHORT_NAME] in tag.split("-") for tag in tags)
