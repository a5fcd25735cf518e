"""The states of one try."""

from __future__ import annotations

from enum import Enum, auto


class State(Enum):
    NEW = auto()
    SEARCHING = auto()
    """For what earlier tries left."""
    STAGING = auto()
    LAUNCHING = auto()
    """spark-submit is running."""
    FOLLOWING = auto()
    """The application is in YARN's hands."""
    DETACHED = auto()
    """It may still run, for a trigger or a retry to take over."""
    SUCCEEDED = auto()
    FAILED = auto()
    STOPPED = auto()

    @property
    def is_final(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.STOPPED)

    def may_become(self, other: State) -> bool:
        if other in (State.FAILED, State.STOPPED):
            return not self.is_final
        return other in _NEXT.get(self, ())


_NEXT = {
    State.NEW: (State.SEARCHING, State.FOLLOWING),
    State.SEARCHING: (State.STAGING, State.FOLLOWING),
    State.STAGING: (State.LAUNCHING,),
    State.LAUNCHING: (State.FOLLOWING, State.SUCCEEDED),
    # The last two are for a misplaced driver, and for a group's application that has just ended.
    State.FOLLOWING: (State.DETACHED, State.SUCCEEDED, State.STAGING, State.SEARCHING),
}
