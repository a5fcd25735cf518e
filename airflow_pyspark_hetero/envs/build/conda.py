"""The interpreter and other conda packages: solved together, installed without running any of them."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import os
import tempfile
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler import exceptions

from airflow_pyspark_hetero.envs.build.agreement import (
    REMEDIES,
    UnsolvableError,
    Versions,
    align_versions,
    disagreement_error,
)
from airflow_pyspark_hetero.envs.build.environment_file import CondaSpec, channel_alias
from airflow_pyspark_hetero.envs.build.relocation import PLACEHOLDER_PREFIX
from airflow_pyspark_hetero.envs.build.request import BUILDER_FORMAT, CONDA_PLATFORMS, Request
from airflow_pyspark_hetero.envs.build.spark_support import Bounds, solve_within_bounds
from airflow_pyspark_hetero.envs.build.workspace import Workspace
from airflow_pyspark_hetero.errors import BuildError

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Records = list[rattler.RepoDataRecord]
Solution = dict[str, Records]
_RATTLER_ERRORS = tuple(
    error for error in vars(exceptions).values() if isinstance(error, type) and issubclass(error, Exception)
)
_MIRROR_ADVICE = "Check the network, the channels' names and the mirror settings."
_POST_LINK = "-post-link.sh"
# One of SQLite's two builds pulls in Unicode tables that Python does not use: 17 MB on a download of 42.
_WITHOUT_ICU = "icu <0a0"


class Conda:
    def __init__(self, request: Request, workspace: Workspace, refresh: bool) -> None:
        self._request = request
        self._workspace = workspace
        try:
            config = rattler.Config.load_from_default_locations("pixi")
            self._client = rattler.Client.from_config(config)
            alias = channel_alias()
            channel_config = rattler.ChannelConfig(alias) if alias else config.channel_config
            self._channels = [rattler.Channel(name, channel_config) for name in request.conda.channels]
            self._specs = [_match_spec(spec, channel_config) for spec in request.conda.specs]
        except _RATTLER_ERRORS as error:
            raise self._error(
                "Cannot use the conda packages or settings", error, "Correct that entry."
            ) from None
        self._gateway = (
            rattler.Gateway(default_config=rattler.SourceConfig(cache_action="no-cache"), client=self._client)
            if refresh
            else rattler.Gateway.from_config(config, client=self._client)
        )

    def resolve(self) -> Solution:
        return solve_within_bounds(self._resolve, self._request.spark, self._request.pins_bounded_library)

    def _resolve(self, bounds: Bounds) -> Solution:
        wanted = [f"python {self._request.python_version}.*", *self._specs]
        named = {"python", *(spec.name for spec in self._request.conda.specs)}

        def visible_to_jobs(solution: Solution) -> Versions:
            return {
                arch: _versions(
                    [each for each in records if each.name.normalized in named or _needs(each, "python")]
                )
                for arch, records in solution.items()
            }

        def solve(limits: Sequence[str], caps: Mapping[str, Any]) -> Solution:
            limits = [*limits, *(f"{name} <={cap}" for name, cap in caps.items())]
            limits += [f"{name} <{limit}.0a0" for name, limit in bounds.items()]
            return self._solve(self._request.architectures, wanted, limits)

        solution, differing = align_versions(lambda caps: solve([], caps), visible_to_jobs, solve([], {}))
        if differing:
            raise disagreement_error(differing, visible_to_jobs(solution))

        # What follows may change the C libraries underneath, never the versions just agreed.
        limits = [
            f"{name} =={version}"
            for each in visible_to_jobs(solution).values()
            for name, version in each.items()
        ]
        if _users_of("icu", solution) == {"libsqlite"}:
            with suppress(UnsolvableError):
                solution = solve([*limits, _WITHOUT_ICU], {})
                limits.append(_WITHOUT_ICU)
        solution, differing = align_versions(
            lambda caps: solve(limits, caps),
            lambda found: {arch: _versions(records) for arch, records in found.items()},
            solution,
        )
        if differing:
            log.info(
                "These C libraries have no version that fits every architecture: %s", ", ".join(differing)
            )
        return solution

    def resolve_interpreter(self, architecture: str, version: str) -> Records:
        """Python alone, for a building machine whose CPU is not among the targets."""
        try:
            return self._solve([architecture], [f"python =={version}"], [])[architecture]
        except UnsolvableError:  # bytecode is the same throughout a minor version
            return self._solve([architecture], [f"python {self._request.python_minor}.*"], [])[architecture]

    def resolve_cxx_runtime(self, architecture: str, records: Records) -> Records:
        """What must be added to `records` for libstdc++. It matches their libgcc."""
        present = package_versions(records)
        limits = [f"{name} =={version}" for name, version in present.items()]
        name = "libstdcxx" if "libgcc" in present else "libstdcxx-ng"  # its name before GCC 12.4
        found = self._solve([architecture], [name], limits)[architecture]
        return [record for record in found if record.name.normalized not in present]

    def install(self, solution: Solution) -> dict[str, Path]:
        """Each architecture's folder in the cache. Callers only read it."""
        return asyncio.run(_gather({arch: self._install(arch, each) for arch, each in solution.items()}))

    def _solve(self, architectures: Sequence[str], specs: list[Any], limits: Sequence[str]) -> Solution:
        return asyncio.run(_gather({arch: self._solve_one(arch, specs, limits) for arch in architectures}))

    async def _solve_one(self, architecture: str, specs: list[Any], limits: Sequence[str]) -> Records:
        system = {"__glibc": self._request.glibc, "__linux": "3.10", "__unix": "0"}
        try:
            return await rattler.solve(
                self._channels,
                specs,
                gateway=self._gateway,
                platforms=[rattler.Subdir(CONDA_PLATFORMS[architecture]), rattler.Subdir("noarch")],
                virtual_packages=[
                    rattler.GenericVirtualPackage(
                        rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
                    )
                    for name, version in system.items()
                ],
                constraints=limits,
            )
        except exceptions.SolverError as error:
            problem = (
                f"The conda packages cannot be resolved for {architecture} with glibc {self._request.glibc}"
            )
            raise UnsolvableError(str(self._error(problem, error, REMEDIES))) from None
        except _RATTLER_ERRORS as error:
            raise self._error("Cannot read the conda channels", error, _MIRROR_ADVICE) from None

    async def _install(self, architecture: str, records: Records) -> Path:
        contents = sorted((each.file_name, each.sha256 or each.md5 or each.url) for each in records)
        key = hashlib.sha256(repr([BUILDER_FORMAT, architecture, contents]).encode()).hexdigest()[:32]
        prefix = self._workspace.prefixes / key
        if not prefix.exists():
            aside = Path(tempfile.mkdtemp(dir=self._workspace.scratch))
            try:
                await rattler.install(
                    records,
                    aside,
                    platform=rattler.Subdir(CONDA_PLATFORMS[architecture]),
                    execute_link_scripts=False,
                    show_progress=False,
                    client=self._client,
                    alternative_target_prefix=PLACEHOLDER_PREFIX,
                )
            except _RATTLER_ERRORS as error:
                problem = f"Cannot install the conda packages for {architecture}"
                raise self._error(problem, error, _MIRROR_ADVICE) from None
            try:
                aside.rename(prefix)
            except OSError:
                if not prefix.exists():  # else another build got there first
                    raise
        os.utime(prefix)
        scripted = {script.name[1:].removesuffix(_POST_LINK) for script in prefix.glob(f"bin/.*{_POST_LINK}")}
        if needed := ", ".join(sorted(scripted - set(self._request.conda.skip_post_link))):
            raise BuildError(
                f"These conda packages finish installing in a post-link script, which cannot be run for "
                f"the nodes: {needed}. Read the scripts in {prefix}/bin. If the job needs nothing that they "
                f"make, add `skip_post_link: [{needed}]` to the environment file. Else take the packages "
                "from pip, or give ready archives in `envs`."
            )
        return prefix

    def _error(self, problem: str, cause: Exception, remedy: str) -> BuildError:
        return BuildError(self._request.mask(f"{problem}:\n{str(cause).strip()}\n{remedy}"))


def package_versions(records: Records) -> dict[str, str]:
    return {name: str(version) for name, version in _versions(records).items()}


def _versions(records: Records) -> dict[str, Any]:
    return {record.name.normalized: record.version for record in records}


def _needs(record: rattler.RepoDataRecord, name: str) -> bool:
    return any(spec.split()[0] == name for spec in record.depends)


def _users_of(name: str, solution: Solution) -> set[str]:
    return {each.name.normalized for records in solution.values() for each in records if _needs(each, name)}


def _match_spec(spec: CondaSpec, config: rattler.ChannelConfig) -> rattler.MatchSpec:
    channel = spec.channel and rattler.Channel(spec.channel, config).base_url
    return rattler.MatchSpec(str(replace(spec, channel=channel)))


async def _gather(jobs: dict[str, Coroutine[Any, Any, Result]]) -> dict[str, Result]:
    """Lets every job end before it raises, since rattler's threads outlive a cancelled one."""
    tasks = {name: asyncio.ensure_future(job) for name, job in jobs.items()}
    await asyncio.gather(*tasks.values(), return_exceptions=True)
    return {name: task.result() for name, task in tasks.items()}
