"""Which applications are a task's own, and what a try does with them. Nothing here has a side effect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.errors import JobError
from airflow_pyspark_hetero.plan.tags import Identity
from airflow_pyspark_hetero.yarn.application import Application, Outcome

TAGS_NOTE, SERIES_NOTE, APPLICATION_NOTE = "hetero_tags", "hetero_series", "hetero_application"


@dataclass(frozen=True)
class TaskTry:
    """What Airflow tells a task about the try that it is in."""

    position: tuple[object, ...]
    """The DAG, run, task and map index and, in a loop, the iteration."""
    run_start: float | None
    """It changes when a finished run is cleared."""
    installation: str
    """Tells this Airflow from another. On Airflow 3 it is the id of the DAG's version."""
    try_number: int
    max_tries: int
    retries: int
    clears: int = 0
    """Of any task in the run."""
    region: str = ""
    """A loop or a mapping that is made anew gets another."""


@dataclass(frozen=True)
class Decision:
    adopt: Application | None
    kill: tuple[str, ...]


def identify(current: TaskTry, notes: Mapping[str, Any] | None) -> tuple[Identity, dict[str, Any]]:
    """Returns the notes for the next try too. `notes` is None where Airflow keeps none, as before 3.3."""
    start = digest_of_text(*current.position, current.run_start)
    task = digest_of_text(*current.position, current.installation or start)
    tags_note = (notes or {}).get(TAGS_NOTE) or f"{task} {start}"
    # Airflow does not tell a clear from a retry, but a clear sets max_tries to the tries made plus `retries`.
    first_try = current.max_tries - current.retries + 1
    signature = [start, current.max_tries, first_try, current.try_number >= first_try, current.region]
    began = _first_try_seen(current, signature, notes)
    is_never_cleared = (first_try, began, current.region) == (1, 1, "")
    series = (
        digest_of_text(start, current.max_tries) if is_never_cleared else digest_of_text(signature, began)
    )
    identity = Identity(
        task=tags_note.split()[0],
        series=series,
        has_earlier_tries=current.try_number > 1,
        may_adopt=current.try_number not in (1, first_try),
        start=start,
        unwatched=((notes or {}).get(APPLICATION_NOTE) or {}).get(series),
    )
    seen = {"signature": signature, "clears": current.clears, "version": current.installation, "began": began}
    return identity, {TAGS_NOTE: tags_note, SERIES_NOTE: seen}


def _first_try_seen(current: TaskTry, signature: list[Any], notes: Mapping[str, Any] | None) -> int:
    """A clear can leave the signature as it was, but only if the DAG's `retries` changed around it."""
    if notes is None:
        return 1
    if not (last := notes.get(SERIES_NOTE)):
        is_from_0_1_0 = notes.get(TAGS_NOTE)
        return current.try_number if current.clears and not is_from_0_1_0 else 1
    may_hide_a_clear = last["clears"] != current.clears and last["version"] != current.installation
    return current.try_number if may_hide_a_clear or last["signature"] != signature else int(last["began"])


def decide(identity: Identity, earlier: Sequence[Application], *, in_cluster: bool) -> Decision:
    """Adopts the task's newest application if it is of this series and still good, and kills the rest."""
    if in_cluster and identity.may_adopt and identity.unwatched not in (None, *(each.id for each in earlier)):
        raise JobError(
            f"An earlier try submitted {identity.unwatched}, which YARN has forgotten, so we cannot tell "
            "whether the job has run. Check its output, and then mark the task as a success, or clear it."
        )
    newest = max(earlier, key=lambda each: each.submission_order, default=None)
    adopt = None
    if newest and in_cluster and identity.may_adopt and identity.series_tag in newest.tags:
        adopt = newest if newest.outcome in (Outcome.UNFINISHED, Outcome.SUCCEEDED) else None
    return Decision(adopt, tuple(each.id for each in earlier if each is not adopt and not each.is_finished))
