"""Chooses one version of each package that a project needs, directly or through another, and fetches it."""

import functools
import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lakemill_cli.deps import downloads, semver
from lakemill_cli.deps.declarations import Declaration, declarations, declared_in, read_yaml, rendered
from lakemill_cli.refusal import RefusalError

_HUB = "https://hub.getdbt.com/"
# The release of dbt whose templates Lakemill runs. A package's `require-dbt-version` is checked against it.
_DBT_VERSION = "1.11.0"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_PROJECT_NAME = re.compile(r"[^\d\W]\w*")


@dataclass(frozen=True)
class Fetched:
    """Holds a package at one version, whose files are ready to be installed."""

    name: str
    folder: Path
    # The folder is the user's own, so it is linked to and not moved.
    is_local: bool
    # What the lock file says of it.
    lock_entry: dict[str, str]
    dependencies: list[Declaration]


class Resolver:
    """Fetches packages into a scratch folder, each version once."""

    def __init__(self, project: Path, scratch: Path, variables: Mapping[str, str]) -> None:
        self._project, self._variables = project, variables
        self._folders = (scratch / str(number) for number in itertools.count())
        self._fetched: dict[object, Fetched] = {}
        self._hub_versions = functools.cache(_hub_versions)

    def resolve(self, declared: list[Declaration]) -> list[Fetched]:
        """As in dbt, requirements add up, and each package gets the newest version that meets them all."""
        wanted: dict[object, list[Declaration]] = {}
        chosen: dict[object, Fetched] = {}
        while declared:
            for each in declared:
                wanted.setdefault(each.identity, []).append(each)
            latest = {each.identity: self.fetch(wanted[each.identity]) for each in declared}
            chosen.update(latest.items())
            needed = (each for package in latest.values() for each in package.dependencies)
            declared = [each for each in needed if each not in wanted.get(each.identity, ())]
        return list(chosen.values())

    def fetch(self, requirements: list[Declaration]) -> Fetched:
        """Fetches the version that all the requirements of one package allow."""
        first = requirements[0]
        pick = {"package": self._newest, "git": _revision}.get(first.kind)
        key = (first.identity, version := pick(requirements) if pick else "")
        if key not in self._fetched:
            self._fetched[key] = self._fetch(first, version)
        return self._fetched[key]

    def _fetch(self, declared: Declaration, version: str) -> Fetched:
        entry, folder, dependencies = {declared.kind: declared.shown}, next(self._folders), None
        if declared.kind == "package":
            release = self._hub_versions(declared.address)[version]
            entry |= {"package": declared.address, "version": version}
            folder = downloads.unpack(release["downloads"]["tarball"], folder)
            dependencies = declarations(release.get("packages"), declared.address, None)
        elif declared.kind == "git":
            entry["revision"] = downloads.check_out(declared.address, version, folder, self._project)
            if inner := declared.fields.get("subdirectory"):
                if not (folder / inner).resolve().is_relative_to(folder.resolve()):
                    raise RefusalError(f"the subdirectory {inner!r} is outside the repository {declared.shown}")
                entry["subdirectory"], folder = inner, (folder / inner).resolve()
            downloads.drop_outward_links(folder)
        elif declared.kind == "tarball":
            folder = downloads.unpack(declared.address, folder)
        else:
            # dbt takes the path from the root project, also where another package declares it.
            entry["local"], folder = declared.address, (self._project / Path(declared.address).expanduser()).resolve()
        name = str(rendered(read_yaml(folder / "dbt_project.yml").get("name", ""), self._variables))
        if not _PROJECT_NAME.fullmatch(name):
            raise RefusalError(f"{declared.shown} is no dbt package: it needs a dbt_project.yml with a plain `name`")
        if dependencies is None:
            dependencies = declared_in(folder, self._variables)
        return Fetched(name, folder, declared.kind == "local", entry | {"name": name}, dependencies)

    def _newest(self, requirements: list[Declaration]) -> str:
        name = requirements[0].address
        if not _HUB_NAME.fullmatch(name) or not all(each.fields.get("version") for each in requirements):
            raise RefusalError(f"the package {name!r} needs a name such as dbt-labs/dbt_utils, and a `version`")
        wanted = [version for each in requirements for version in _listed(each.fields["version"])]
        takes_prereleases = any(each.fields.get("install_prerelease") for each in requirements)
        takes_prereleases |= any(map(semver.is_prerelease, wanted))
        releases = self._hub_versions(name)
        usable = [
            version
            for version in sorted(releases, key=semver.sort_key)
            if takes_prereleases or not semver.is_prerelease(version)
            if semver.satisfies(_DBT_VERSION, _listed(releases[version].get("require_dbt_version") or []))
        ]
        if not (fitting := [version for version in usable if semver.satisfies(version, wanted)]):
            offered = ", ".join(usable[-10:]) or "none"
            raise RefusalError(f"no version of {name} meets {' and '.join(wanted)}. The newest are: {offered}")
        return fitting[-1]


def _hub_versions(name: str) -> dict[str, Any]:
    hub = (os.environ.get("DBT_PACKAGE_HUB_URL") or _HUB).rstrip("/")
    match downloads.read_json(f"{hub}/api/v1/{name}.json"):
        case {"versions": dict(versions)} if all(_is_release(each) for each in versions.values()):
            return versions
    raise RefusalError(f"the hub's answer for {name} lists no versions to download")


def _is_release(release: Any) -> bool:
    match release:
        case {"downloads": {"tarball": str()}}:
            return True
    return False


def _revision(requirements: list[Declaration]) -> str:
    revisions = sorted({str(each.fields["revision"]) for each in requirements if each.fields.get("revision")})
    if len(revisions) > 1:
        raise RefusalError(f"{requirements[0].shown} is wanted at {' and at '.join(revisions)}: make them agree")
    return revisions[0] if revisions else "HEAD"


def _listed(versions: Any) -> list[str]:
    """Takes one requirement, a list of them, or several with commas between them."""
    listed = versions if isinstance(versions, list) else [versions]
    return [part.strip() for each in listed for part in str(each).split(",")]
