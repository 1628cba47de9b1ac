"""Brings a project's folder of installed packages in line with what the project declares."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from lakemill_cli.deps import declarations
from lakemill_cli.deps.resolving import Fetched, Resolver
from lakemill_cli.folder import DEFAULT_INSTALL_FOLDER, install_folder
from lakemill_cli.refusal import RefusalError


def install(project: Path, variables: Mapping[str, str], *, upgrade: bool, lock_only: bool) -> list[dict[str, str]]:
    """Returns the lock file's entries. Nothing is changed until every package has been fetched."""
    declared = declarations.declared_in(project, variables)
    locked = None if upgrade else declarations.locked(project, declared, variables)
    target = (project / install_folder(project)).resolve()
    if project.is_relative_to(target):
        raise RefusalError("`packages-install-path` must be a folder of its own, and not the project's")
    # The scratch folder is in the project so that moving a package out of it is a rename.
    with tempfile.TemporaryDirectory(prefix=".lakemill-deps-", dir=project) as scratch:
        resolver = Resolver(project, Path(scratch), variables)
        packages = resolver.resolve(declared) if locked is None else [resolver.fetch([each]) for each in locked]
        _check(packages, project, target)
        if not lock_only:
            _replace(packages, project, target)
    if locked is None and (packages or (project / declarations.LOCK_FILE).exists()):
        declarations.write_lock(project, declared, (each.lock_entry for each in packages))
    return [each.lock_entry for each in packages]


def _check(packages: list[Fetched], project: Path, target: Path) -> None:
    names = [declarations.read_yaml(project / "dbt_project.yml").get("name")]
    for package in packages:
        if package.name in names:
            raise RefusalError(f"two projects are named {package.name!r}: declare that package in one way only")
        if package.is_local and package.folder.is_relative_to(target):
            raise RefusalError(f"the local package {package.folder} is where packages are installed: move it out")
        names.append(package.name)


def _replace(packages: list[Fetched], project: Path, target: Path) -> None:
    """A package that is no longer declared must go too, or its models would still be built."""
    present = {path.name: path for path in target.glob("*")}
    installed = present.keys() if target == project / DEFAULT_INSTALL_FOLDER else _installed(project, present)
    if taken := sorted({each.name for each in packages} & present.keys() - installed):
        raise RefusalError(f"{target / taken[0]} is in the way, and is no installed package: move it")
    for path in (present[name] for name in installed):
        if path.is_symlink():
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
    for package in packages:
        target.mkdir(parents=True, exist_ok=True)
        if package.is_local:
            (target / package.name).symlink_to(package.folder, target_is_directory=True)
        else:
            shutil.move(package.folder, target / package.name)


def _installed(project: Path, present: dict[str, Path]) -> set[str]:
    """A folder that the project names may hold other things, so only what the lock file lists is a package."""
    entries = declarations.read_yaml(project / declarations.LOCK_FILE).get("packages")
    names = {each.written.get("name") for each in declarations.declarations(entries, declarations.LOCK_FILE, None)}
    return {name for name in present if name in names}
