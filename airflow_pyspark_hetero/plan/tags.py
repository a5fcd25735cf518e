"""The YARN tags by which a task finds its own applications, whatever became of its worker."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from dataclasses import dataclass

MAX_TAGS = 10
# Running applications carry these, so they are a stored format.
_TASK, _SERIES, _START, _USES = "hetero-task-", "hetero-round-", "hetero-start-", "hetero-uses-"
_SHORT_NAME = 8
_NAMES_PER_TAG = 9  # a tag has at most 100 characters


@dataclass(frozen=True)
class Identity:
    """`task` spans all tries of one task in one run. `series` spans a try and its retries, until a clear."""

    task: str
    series: str
    has_earlier_tries: bool = False
    may_adopt: bool = False
    start: str | None = None
    """Spans the task's tries until its run is started anew. It covers for `task`, which may change too."""
    unwatched: str | None = None
    """An application of this series that no try has seen fail."""

    @classmethod
    def unique(cls) -> Identity:
        return cls(uuid.uuid4().hex, uuid.uuid4().hex)

    @property
    def series_tag(self) -> str:
        return _SERIES + self.series

    @property
    def tags(self) -> tuple[str, ...]:
        return _TASK + self.task, self.series_tag, *([_START + self.start] if self.start else [])


def series_in(tags: Iterable[str]) -> str | None:
    return next((tag.removeprefix(_SERIES) for tag in tags if tag.startswith(_SERIES)), None)


def uses_tags(entry_names: Iterable[str]) -> list[str]:
    """Tells `store prune` which entries a running application needs."""
    short = sorted({name[:_SHORT_NAME] for name in entry_names})
    groups = [short[start : start + _NAMES_PER_TAG] for start in range(0, len(short), _NAMES_PER_TAG)]
    return [_USES + "-".join(group) for group in groups]


def is_used(entry_name: str, tags: Iterable[str]) -> bool:
    return any(tag.startswith(_USES) and entry_name[:_SHORT_NAME] in tag.split("-") for tag in tags)
