"""A YARN application as the ResourceManager last reported it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol


class Outcome(str, Enum):
    UNFINISHED = "UNFINISHED"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    KILLED = "KILLED"


@dataclass(frozen=True)
class Application:
    id: str
    state: str
    final_status: str = "UNDEFINED"
    diagnostics: str = ""
    tags: frozenset[str] = frozenset()
    master_logs_url: str = ""
    user: str = ""
    age_seconds: float = 0
    is_restricted: bool = False
    """YARN's access lists hide its age and its logs from us."""

    @property
    def outcome(self) -> Outcome:
        if self.state not in ("FINISHED", "FAILED", "KILLED"):
            return Outcome.UNFINISHED
        if "KILLED" in (self.state, self.final_status):
            return Outcome.KILLED
        succeeded = (self.state, self.final_status) == ("FINISHED", "SUCCEEDED")
        return Outcome.SUCCEEDED if succeeded else Outcome.FAILED

    @property
    def is_finished(self) -> bool:
        return self.outcome is not Outcome.UNFINISHED

    @property
    def submission_order(self) -> list[int]:
        """The ResourceManager's start time, and the application's number since then."""
        return [int(part) for part in self.id.split("_")[1:]]


class Yarn(Protocol):
    """Every method raises UnreachableError when YARN does not answer."""

    @property
    def shortest_poll_seconds(self) -> float: ...

    def application(self, application_id: str) -> Application | None: ...

    def tagged(self, tags: Sequence[str]) -> list[Application]:
        """Those with any of the tags."""

    def kill(self, application_id: str) -> None:
        """Asks, and does not wait."""
