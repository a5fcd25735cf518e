"""What examining an archive finds. It depends on the archive alone, so it can be cached by content."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from airflow_pyspark_hetero.envs.inspect.binaries import KNOWN_ARCHITECTURES

# Raise it whenever examine() would give another result for the same archive.
CONTENTS_VERSION = 2


@dataclass(frozen=True)
class Environment:
    """Paths are relative to `root`, which is relative to the archive's top."""

    root: str
    interpreter: str
    python_version: str | None
    architecture: str | None  # None: the interpreter is a script, and no library tells
    packages: Mapping[str, str] = field(default_factory=dict)
    glibc: str | None = None
    glibc_file: str | None = None
    activation_scripts: tuple[str, ...] = ()
    build_prefixes: tuple[str, ...] = ()  # longest first, the order in which to replace them
    variables: Mapping[str, str] = field(default_factory=dict)
    has_libstdcxx: bool = False
    ca_bundle: str | None = None
    faults: tuple[str, ...] = ()  # sentences that lack only the archive's name
    notes: tuple[str, ...] = ()

    def runs_on(self, architecture: str) -> bool:
        if self.architecture in (architecture, None):
            return True
        # A CPU that we cannot name may be the one that the user named.
        return self.architecture not in KNOWN_ARCHITECTURES and architecture not in KNOWN_ARCHITECTURES


@dataclass(frozen=True)
class Contents:
    environments: tuple[Environment, ...]
    unusable: Mapping[str, str] = field(default_factory=dict)  # root -> why its interpreter cannot run

    def environment_for(self, architecture: str) -> Environment | None:
        return next(iter(self.candidates_for(architecture)), None)

    def candidates_for(self, architecture: str) -> list[Environment]:
        """The best environments for this CPU; more than one means that the archive is ambiguous."""

        def rank(environment: Environment) -> tuple[bool, bool, int]:
            folders = environment.root.split("/")
            return environment.architecture is None, folders[-1] != architecture, len(folders)

        fitting = [environment for environment in self.environments if environment.runs_on(architecture)]
        return [environment for environment in fitting if rank(environment) == min(map(rank, fitting))]

    def to_json(self) -> str:
        return json.dumps({"version": CONTENTS_VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Contents:
        """Raises ValueError for anything but this version's `to_json()`."""
        try:
            saved = json.loads(text)
            if saved["version"] != CONTENTS_VERSION:
                raise ValueError(f"These contents have version {saved['version']!r}, not {CONTENTS_VERSION}.")
            return cls(tuple(map(_environment, saved["environments"])), dict(saved["unusable"]))
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"These are not an archive's saved contents: {error!r}") from None


def _environment(saved: dict[str, Any]) -> Environment:
    fields: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in saved.items()}
    return Environment(**fields)
