"""The steps of a build, in order."""

from __future__ import annotations

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.envs.build import trimming
from airflow_pyspark_hetero.envs.build.agreement import GlibcError
from airflow_pyspark_hetero.envs.build.archive import Packer
from airflow_pyspark_hetero.envs.build.bytecode import add_bytecode
from airflow_pyspark_hetero.envs.build.conda import Conda, package_versions
from airflow_pyspark_hetero.envs.build.conda_export import is_export
from airflow_pyspark_hetero.envs.build.elf import needed_libraries
from airflow_pyspark_hetero.envs.build.listing import (
    Listing,
    file_holding,
    list_conda_prefix,
    list_wheel_prefix,
    restate_records,
)
from airflow_pyspark_hetero.envs.build.relocation import relocate
from airflow_pyspark_hetero.envs.build.report import Progress, Report
from airflow_pyspark_hetero.envs.build.request import CONDA_PLATFORMS, Request
from airflow_pyspark_hetero.envs.build.spark_support import warn_of_newer
from airflow_pyspark_hetero.envs.build.toolchain import Toolchain
from airflow_pyspark_hetero.envs.build.uv import Uv, with_locked_requirements
from airflow_pyspark_hetero.envs.build.wheels import Wheels
from airflow_pyspark_hetero.envs.build.workspace import open_workspace
from airflow_pyspark_hetero.envs.inspect.conda import MANIFEST
from airflow_pyspark_hetero.envs.layers import finder_of_layer, limits_met, top_modules
from airflow_pyspark_hetero.envs.manifest import Manifest
from airflow_pyspark_hetero.errors import BuildError

log = logging.getLogger(__name__)

_CXX_RUNTIME = "libstdc++.so.6"


def run_steps(request: Request, output: Path, progress: Progress, refresh: bool) -> Report:
    started = time.monotonic()
    request = with_locked_requirements(request)
    while True:
        try:
            return _build(request, output, progress, refresh, started)
        except GlibcError as error:
            if not request.may_raise_glibc:
                raise
            log.info("Building for glibc %s, the lowest that has the packages.", error.glibc)
            request = replace(request, glibc=error.glibc)


def _build(request: Request, output: Path, progress: Progress, refresh: bool, started: float) -> Report:
    host, targets = host_architecture(), request.architectures
    if host not in CONDA_PLATFORMS:
        raise BuildError(f"Cannot build on {host}. Use an {' or '.join(CONDA_PLATFORMS)} Linux machine.")
    with open_workspace() as workspace:
        progress(f"Resolving Python {request.python_version} for {' and '.join(targets)}", 0, 1)
        conda = Conda(request, workspace, refresh)
        records = conda.resolve()
        packages = {arch: package_versions(records[arch]) for arch in targets}
        python_version = packages[targets[0]]["python"]
        if host not in records:
            records[host] = conda.resolve_interpreter(host, python_version)

        progress(f"Installing Python {python_version}", 0, 1)
        prefixes = conda.install(records)
        python = prefixes[host] / "bin/python3"
        uv = Uv(request, workspace, python, python_version)
        one_at_a_time = threading.Lock()

        @cache
        def install_toolchain(arch: str) -> Toolchain:
            with one_at_a_time:
                return Toolchain(arch, conda.install_compilers(arch, records[arch]), prefixes[arch])

        wheel_prefixes = {}
        if request.pip.requirements:
            wheel_prefixes = _install_wheels(Wheels(uv, prefixes, install_toolchain, refresh), progress)

        listing: Listing = {}
        for done, arch in enumerate(targets):
            progress("Choosing files", done, len(targets))
            files, versions = _list_environment(request, arch, prefixes[arch], wheel_prefixes.get(arch, []))
            if _lacks_cxx_runtime(files):
                added = conda.resolve_cxx_runtime(arch, records[arch])
                runtime, _ = _list_environment(request, arch, conda.install({arch: added})[arch], [])
                files = runtime | files
                versions |= package_versions(added)
            listing |= {f"{arch}/{path}": file for path, file in files.items()}
            packages[arch] = dict(sorted((packages[arch] | versions).items()))
        warn_of_newer(packages[targets[0]], request.spark)
        named = sorted(request.named_packages & {name for each in packages.values() for name in each})
        manifest = Manifest(python_version, request.glibc, packages, named)
        if request.layered:
            manifest = _prepare_for_layer(request, listing, wheel_prefixes, manifest)
        listing[MANIFEST] = file_holding("", manifest.to_bytes())
        totals = Packer(workspace, python, python_version).write(listing, output, progress)
    return Report(
        output=output,
        python=python_version,
        glibc=request.glibc,
        packages=packages,
        archive_bytes=output.stat().st_size,
        unpacked_bytes=totals.unpacked_bytes,
        entries=totals.entries,
        package_bytes=dict(totals.package_bytes.most_common()),
        seconds=time.monotonic() - started,
    )


def _prepare_for_layer(
    request: Request, listing: Listing, wheel_prefixes: dict[str, list[Path]], manifest: Manifest
) -> Manifest:
    """Adds the file that finds the layer, and notes what later layers must keep to."""
    modules = top_modules(path.partition("/")[2] for path in listing)
    path, text = finder_of_layer(request.site_packages)
    listing |= {f"{arch}/{path}": file_holding("python", text) for arch in request.architectures}
    lines = [*request.pip.requirements, *request.pip.constraints]
    places = [prefix / request.site_packages for prefixes in wheel_prefixes.values() for prefix in prefixes]
    places += [line.path for line in lines if line.path and line.name in request.layered]
    required = [
        each for package in distributions(path=[*map(str, places)]) for each in package.requires or []
    ]
    limits = limits_met(request.layered, [*required, *(line.before for line in lines)])
    return replace(manifest, modules=modules, limits=limits)


def _install_wheels(wheels: Wheels, progress: Progress) -> dict[str, list[Path]]:
    progress("Resolving the requirements", 0, 1)
    solution = wheels.resolve()
    progress(f"Installing {len({pin.name for pins in solution.values() for pin in pins})} packages", 0, 1)
    with ThreadPoolExecutor() as pool:
        return dict(zip(solution, pool.map(wheels.install, solution, solution.values()), strict=True))


def _lacks_cxx_runtime(listing: Listing) -> bool:
    """Wheels leave it to the system, where a node's LD_LIBRARY_PATH may offer one that is too old."""
    return f"lib/{_CXX_RUNTIME}" not in listing and any(
        _CXX_RUNTIME in needed_libraries(file.source) for file in listing.values() if file.cpu
    )


def _list_environment(
    request: Request, architecture: str, conda_prefix: Path, wheel_prefixes: list[Path]
) -> tuple[Listing, dict[str, str]]:
    """The files, ready for packing, and the wheels' versions."""
    listing, with_prefix = list_conda_prefix(conda_prefix)
    specs = request.conda.specs
    trimming.trim_conda(listing, () if is_export(specs) else {spec.name for spec in specs})
    relocate(listing, with_prefix, request.conda.variables)
    versions: dict[str, str] = {}
    for prefix in wheel_prefixes:
        files, found = list_wheel_prefix(prefix, request.mask)
        relocate(files, set(), [])
        listing |= files
        versions |= found
    for file in listing.values():
        file.read_digest_and_cpu()
    trimming.drop_foreign_binaries(listing, architecture)
    trimming.drop_broken_links(listing)
    restate_records(listing)
    add_bytecode(listing, request.python_minor)
    return listing, versions
