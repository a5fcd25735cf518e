"""Builds the local projects that can go in a layer, and works out the request for that layer's base."""

from __future__ import annotations

import logging
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from airflow_pyspark_hetero.architectures import host_architecture
from airflow_pyspark_hetero.digests import digest_of_text
from airflow_pyspark_hetero.envs.build import elf
from airflow_pyspark_hetero.envs.build.archive import Packer
from airflow_pyspark_hetero.envs.build.conda import Conda, package_versions
from airflow_pyspark_hetero.envs.build.key_text import without_credentials
from airflow_pyspark_hetero.envs.build.listing import Listing, list_wheel_prefix, restate_records
from airflow_pyspark_hetero.envs.build.local_sources import copy_project, describe_commit, source_digest
from airflow_pyspark_hetero.envs.build.relocation import relocate_layer
from airflow_pyspark_hetero.envs.build.report import Progress, Split
from airflow_pyspark_hetero.envs.build.request import Request, sort_lines
from airflow_pyspark_hetero.envs.build.requirements_file import PipLine
from airflow_pyspark_hetero.envs.build.toolchain import ERRORS, prepare_without_compilers
from airflow_pyspark_hetero.envs.build.uv import Uv, UvError, with_locked_requirements
from airflow_pyspark_hetero.envs.build.workspace import Workspace, open_workspace
from airflow_pyspark_hetero.envs.layers import OwnFiles, top_modules

log = logging.getLogger(__name__)


class _NotForLayerError(Exception):
    """Why a project must be installed beside its dependencies."""


def split_off_projects(request: Request, output: Path, progress: Progress, refresh: bool) -> Split | None:
    """Their files go to `output`, and their wheels beside it. None if no project suits a layer."""
    request = with_locked_requirements(request)
    if not (projects := request.projects):
        return None
    lines, folders, named = request.pip.requirements, {}, set()
    versions: dict[str, str] = {}
    listing: Listing = {}
    with open_workspace() as workspace:
        uv = Uv(request, workspace, *_find_python(request, workspace, refresh))
        for folder in projects:
            progress(f"Building {folder.name}", 0, 1)
            try:
                wheel = Path(shutil.copy(_build_wheel(uv, folder, refresh), output.parent))
                listing |= _list_files(uv, wheel)
            except _NotForLayerError as reason:
                log.info("%s is built with its dependencies, since %s.", folder.name, reason)
                continue
            [package] = distributions(path=[str(wheel)])
            versions[canonicalize_name(package.name)], folders[wheel] = package.version, folder
            named |= {canonicalize_name(Requirement(each).name) for each in package.requires or []}
            lines = [_as_wheel(line, wheel, package) if line.path == folder else line for line in lines]
        if not versions:
            return None
        relocate_layer(listing)
        restate_records(listing)
        # Bytecode would make it several times as large.
        Packer(workspace, uv.python, uv.python_version).write(listing, output, lambda *step: None)
    pip = replace(request.pip, requirements=sort_lines(lines))
    base = replace(request, pip=pip, uv_lock=None, layered=versions)
    return Split(OwnFiles(output, versions, sorted(named), top_modules(listing)), base, folders)


def _find_python(request: Request, workspace: Workspace, refresh: bool) -> tuple[Path, str]:
    """Any release of the minor version gives the same files, and one from before asks no channel."""
    host = host_architecture()
    for record in sorted(workspace.prefixes.glob(f"*/conda-meta/python-{request.python_minor}.*.json")):
        with (python := record.parents[1] / "bin/python3").open("rb") as program:
            if elf.cpu_of(program.read(20)) == host:
                record.parents[1].touch()
                return python, record.name.split("-")[1]
    conda = Conda(request, workspace, refresh)
    records = conda.resolve_interpreter(host, request.python_version)
    return conda.install({host: records})[host] / "bin/python3", package_versions(records)["python"]


def _build_wheel(uv: Uv, folder: Path, refresh: bool) -> Path:
    content = source_digest(folder) + describe_commit(folder)
    recipe = content, uv.request.python_minor, uv.request.indexes.identity
    cached = uv.workspace.source_builds / digest_of_text("wheel for a layer", *recipe)
    if not cached.exists():
        # Offline first: the build's own tools are nearly always there from the time before.
        built = None if refresh else _try_building(uv, folder, offline=True)
        if not (built := built or _try_building(uv, folder, offline=False)):
            raise _NotForLayerError("it does not build alone")
        with suppress(OSError):  # another build got there first
            built.rename(cached)
    if not (wheel := next(cached.glob("*.whl"), None)):
        raise _NotForLayerError("it needs a compiler")
    return wheel


def _try_building(uv: Uv, folder: Path, *, offline: bool) -> Path | None:
    """A folder with the wheel, or an empty one if the build called a compiler. None if it failed."""
    work = Path(tempfile.mkdtemp(dir=uv.workspace.scratch))
    copy_project(folder, source := work / "source" / folder.name)
    with suppress(UvError):
        uv.build_wheel(source, work / "wheel", prepare_without_compilers(work / "tools"), offline=offline)
    if (work / "tools" / ERRORS).exists():
        return Path(tempfile.mkdtemp(dir=work))
    return work / "wheel" if any(work.glob("wheel/*.whl")) else None


def _list_files(uv: Uv, wheel: Path) -> Listing:
    try:
        uv.install_own_wheel(wheel, prefix := Path(tempfile.mkdtemp(dir=uv.workspace.scratch)))
    except UvError:
        raise _NotForLayerError("its wheel does not install on this machine") from None
    listing, _ = list_wheel_prefix(prefix, uv.request.mask)
    for path, file in listing.items():
        if not path.startswith(("bin/", f"{uv.request.site_packages}/")):  # it is sought under sys.prefix
            raise _NotForLayerError(f"it installs {path}")
        file.read_digest_and_cpu()
        if file.cpu:
            raise _NotForLayerError(f"{path.rpartition('/')[2]} is native code")
    return listing


def _as_wheel(line: PipLine, wheel: Path, package: Distribution) -> PipLine:
    """In a key, it stands for all that sways the choice of dependencies, and no more."""
    fields = [
        sorted(map(without_credentials, package.metadata.get_all(field, [])))
        for field in ("Requires-Dist", "Requires-Python", "Provides-Extra")
    ]
    name = canonicalize_name(package.name)
    return replace(line, path=wheel, content=f"layer-{digest_of_text(name, fields)}", name=name)
