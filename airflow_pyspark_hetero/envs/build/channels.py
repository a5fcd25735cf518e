"""Runs rattler, which solves and unpacks conda packages for any CPU without running any of them."""

from __future__ import annotations

import asyncio
import hashlib
import os
import tempfile
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler import exceptions

from airflow_pyspark_hetero.envs.build.agreement import (
    UnsolvableError,
)
from airflow_pyspark_hetero.envs.build.blockers import Line
from airflow_pyspark_hetero.envs.build.environment_file import CondaSpec, channel_alias
from airflow_pyspark_hetero.envs.build.relocation import PLACEHOLDER_PREFIX
from airflow_pyspark_hetero.envs.build.request import BUILDER_FORMAT, CONDA_PLATFORMS, Request
from airflow_pyspark_hetero.envs.build.workspace import Workspace
from airflow_pyspark_hetero.errors import BuildError

Result = TypeVar("Result")
Records = list[rattler.RepoDataRecord]
Solution = dict[str, Records]
_RATTLER_ERRORS = tuple(
    error for error in vars(exceptions).values() if isinstance(error, type) and issubclass(error, Exception)
)
_MIRROR_ADVICE = "Check the network, the channels' names and the mirror settings."
_REASON_LINES = 8
_POST_LINK = "-post-link.sh"


class Channels:
    def __init__(self, request: Request, workspace: Workspace, refresh: bool) -> None:
        self._request = request
        self._workspace = workspace
        try:
            config = rattler.Config.load_from_default_locations("pixi")
            self._client = rattler.Client.from_config(config)
            alias = channel_alias()
            channel_config = rattler.ChannelConfig(alias) if alias else config.channel_config
            self._channels = [rattler.Channel(name, channel_config) for name in request.conda.channels]
            self._channel_config = channel_config
            self.lines = [self.line_for(spec) for spec in request.conda.specs]
        except _RATTLER_ERRORS as error:
            raise self._error(
                "Cannot use the conda packages or settings", error, "Correct that entry."
            ) from None
        self._gateway = (
            rattler.Gateway(default_config=rattler.SourceConfig(cache_action="no-cache"), client=self._client)
            if refresh
            else rattler.Gateway.from_config(config, client=self._client)
        )

    def line_for(self, spec: CondaSpec) -> Line:
        channel = spec.channel and rattler.Channel(spec.channel, self._channel_config).base_url
        rattler.MatchSpec(text := str(replace(spec, channel=channel)))
        return Line(spec.name, text)

    def records_named(self, name: str) -> Records:
        subdirs = [rattler.Subdir(each) for each in (*CONDA_PLATFORMS.values(), "noarch")]
        found = asyncio.run(self._gateway.query(self._channels, subdirs, [name], recursive=False))
        return [record for records in found for record in records]

    def install(self, solution: Solution) -> dict[str, Path]:
        """Each architecture's folder in the cache. Callers only read it."""
        return asyncio.run(_gather({arch: self._install(arch, each) for arch, each in solution.items()}))

    def solve(
        self, architectures: Sequence[str], specs: list[str], limits: Sequence[str], glibc: str = ""
    ) -> Solution:
        glibc = glibc or self._request.glibc
        return asyncio.run(
            _gather({arch: self._solve_one(arch, specs, limits, glibc) for arch in architectures})
        )

    async def _solve_one(
        self, architecture: str, specs: list[str], limits: Sequence[str], glibc: str
    ) -> Records:
        # The build string of __archspec is the CPU's level: here the lowest, which every node has.
        system = [
            ("__glibc", glibc, "0"),
            ("__linux", "3.10", "0"),
            ("__unix", "0", "0"),
            ("__archspec", "1", architecture),
        ]
        try:
            return await rattler.solve(
                self._channels,
                [rattler.MatchSpec(spec) for spec in specs],
                gateway=self._gateway,
                platforms=[rattler.Subdir(CONDA_PLATFORMS[architecture]), rattler.Subdir("noarch")],
                virtual_packages=[
                    rattler.GenericVirtualPackage(
                        rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
                    )
                    for name, version, build in system
                ],
                constraints=limits,
            )
        except exceptions.SolverError as error:
            reason = str(error).strip().splitlines()
            if len(reason) > _REASON_LINES:
                reason[_REASON_LINES:] = ["[...]"]
            text = "\n".join(line[:200] for line in reason)
            raise UnsolvableError(self._request.mask(f"for {architecture}: {text}")) from None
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


async def _gather(jobs: dict[str, Coroutine[Any, Any, Result]]) -> dict[str, Result]:
    """Lets every job end before it raises, since rattler's threads outlive a cancelled one."""
    tasks = {name: asyncio.ensure_future(job) for name, job in jobs.items()}
    await asyncio.gather(*tasks.values(), return_exceptions=True)
    return {name: task.result() for name, task in tasks.items()}
