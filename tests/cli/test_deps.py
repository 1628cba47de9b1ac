"""`lakemill deps`, against a stand-in for the hub and local repositories. It needs no stack."""

import json
import tarfile

import pytest
import yaml
from click.testing import CliRunner

from lakemill_cli.folder import install_folder
from lakemill_cli.main import lakemill
from tests.support.hub import commit, running_hub, write


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with running_hub(tmp_path / "hub") as hub:
        monkeypatch.setenv("DBT_PACKAGE_HUB_URL", hub.url)
        yield hub


@pytest.fixture
def shop(tmp_path, hub):
    return write(tmp_path / "shop", {"dbt_project.yml": "name: shop\n"})


def run(shop, declared, *options):
    write(shop, {"packages.yml": json.dumps({"packages": declared})})
    return CliRunner().invoke(lakemill, ["deps", str(shop), *options], catch_exceptions=False)


def installed(shop, declared, *options):
    """The version that each installed package says it has."""
    done = run(shop, declared, *options)
    assert done.exit_code == 0, done.output
    files = (shop / install_folder(shop)).glob("*/dbt_project.yml")
    return {file.parent.name: yaml.safe_load(file.read_text()).get("version") for file in files}


def refusal(shop, declared):
    done = run(shop, declared)
    assert done.exit_code == 2, done.output
    return done.stderr


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"version": "1.2.0"}, "1.2.0"),
        ({"version": [">=1.0.0", "<2.0.0"]}, "1.10.0"),
        ({"version": ">1.0.0, <=1.9.0"}, "1.9.0"),
        ({"version": ">=1.0.0"}, "1.10.0"),
        ({"version": ">=1.0.0", "install_prerelease": True}, "2.0.0-rc.10"),
        ({"version": "<2.0.0", "install_prerelease": True}, "1.10.0"),
        ({"version": "2.0.0-rc.2"}, "2.0.0-rc.2"),
    ],
)
def test_the_newest_version_that_fits_is_installed(shop, hub, fields, expected):
    for version in ("1.10.0", "1.2.0", "1.9.0", "2.0.0-rc.10", "2.0.0-rc.2"):
        hub.publish("acme/tools", version)
    hub.publish("acme/tools", "3.0.0", dbt_versions=[">=2.0.0"])
    assert installed(shop, [{"package": "acme/tools", **fields}]) == {"tools": expected}


def test_requirements_add_up_over_packages_that_need_each_other(shop, hub):
    for version in ("1.0.0", "2.0.0"):
        hub.publish("acme/tools", version, needs=[{"package": "acme/dates", "version": "1.0.0"}])
    hub.publish("acme/dates", "1.0.0", needs=[{"package": "acme/tools", "version": "<2.0.0"}])
    assert installed(shop, [{"package": "acme/tools", "version": ">=1.0.0"}]) == {"tools": "1.0.0", "dates": "1.0.0"}
    assert "acme/tools meets 2.0.0 and <2.0.0" in refusal(shop, [{"package": "acme/tools", "version": "2.0.0"}])
    assert (shop / "dbt_packages/dates/dbt_project.yml").exists()


def test_the_lock_holds_versions_and_commits_until_an_upgrade_or_an_edit(shop, hub, tmp_path):
    hub.publish("acme/tools", "1.0.0")
    commit(tmp_path / "repo", {"inner/dbt_project.yml": "name: kit\nversion: 1\n"}, "v1")
    declared = [{"package": "acme/tools", "version": ">=1.0.0"}, {"git": "../repo", "subdirectory": "inner"}]
    assert installed(shop, declared, "--lock") == {}
    hub.publish("acme/tools", "1.1.0")
    commit(tmp_path / "repo", {"inner/dbt_project.yml": "name: kit\nversion: 2\n"}, "v2")
    assert installed(shop, declared) == {"tools": "1.0.0", "kit": 1}
    assert installed(shop, declared, "--upgrade") == {"tools": "1.1.0", "kit": 2}
    assert installed(shop, [declared[1] | {"revision": "v1"}]) == {"kit": 1}
    assert installed(shop, []) == {}


def test_a_local_package_is_linked_and_survives_its_removal(shop, hub, tmp_path):
    hub.publish("acme/tools", "1.0.0")
    own = {"dbt_project.yml": "name: own\n", "packages.yml": "packages: [{package: acme/tools, version: 1.0.0}]"}
    write(tmp_path / "own", own)
    assert installed(shop, [{"local": "../own"}]) == {"own": None, "tools": "1.0.0"}
    write(tmp_path / "own", {"macros/new.sql": ""})
    assert (shop / "dbt_packages/own/macros/new.sql").exists()
    assert installed(shop, []) == {}
    assert (tmp_path / "own/macros/new.sql").exists()


def test_a_named_install_folder_keeps_what_is_no_package(shop, hub):
    hub.publish("acme/tools", "1.0.0")
    write(shop, {"dbt_project.yml": "name: shop\npackages-install-path: lib\n", "lib/mine/notes.md": "kept"})
    assert installed(shop, [{"tarball": f"{hub.url}acme/tools-1.0.0.tar.gz", "name": "tools"}]) == {"tools": "1.0.0"}
    assert installed(shop, []) == {}
    assert (shop / "lib/mine/notes.md").read_text() == "kept"
    write(shop, {"dbt_project.yml": "name: shop\npackages-install-path: .\n"})
    assert "a folder of its own" in refusal(shop, [])


def test_a_package_cannot_reach_outside_its_folder(shop, hub, tmp_path):
    link = tarfile.TarInfo("linked-1.0.0/macros")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    hub.publish("acme/linked", "1.0.0", members=[link, tarfile.TarInfo("linked-1.0.0/macros/escaped")])
    hub.publish("acme/climbing", "1.0.0", members=[tarfile.TarInfo("../../../escaped")])
    hub.publish("acme/named", "1.0.0", {"dbt_project.yml": "name: ../../escaped\n"})
    (write(tmp_path / "repo", {"dbt_project.yml": "name: kit\n"}) / "macros").symlink_to(tmp_path)
    commit(tmp_path / "repo", {}, "v1")

    assert "outside the destination" in refusal(shop, [{"package": "acme/climbing", "version": "1.0.0"}])
    assert "a plain `name`" in refusal(shop, [{"package": "acme/named", "version": "1.0.0"}])
    assert "outside the repository" in refusal(shop, [{"git": "../repo", "subdirectory": ".."}])
    assert installed(shop, [{"package": "acme/linked", "version": "1.0.0"}, {"git": "../repo"}]).keys() == {
        "linked",
        "kit",
    }
    assert not (tmp_path / "escaped").exists()
    assert [path for path in (shop / "dbt_packages").rglob("*") if path.is_symlink()] == []


def test_a_secret_in_an_address_is_neither_shown_nor_locked(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_PLACE", "hush")
    declared = [{"git": "../{{ env_var('DBT_ENV_SECRET_PLACE') }}", "revision": "{{ var('tag') }}"}]
    failed = run(shop, declared, "--var", "tag=v1")
    assert (failed.exit_code, "hush" in failed.output) == (2, False)
    commit(tmp_path / "hush", {"dbt_project.yml": "name: kit\n"}, "v1")
    for _ in ("resolved", "locked"):
        assert installed(shop, declared, "--var", "tag=v1") == {"kit": None}
    assert "hush" not in (shop / "package-lock.yml").read_text()


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        ([{"package": "acme/absent", "version": "1.0.0"}], "acme/absent.json answered 404"),
        ([{"package": "acme/tools"}], "and a `version`"),
        ([{"package": "acme/tools", "version": 1.0}], "'1.0' is not a version"),
        ([{"git": "../r", "revision": "a"}, {"git": "../r.git", "revision": "b"}], "wanted at a and at b"),
        ([{"git": "../absent"}], "git could not fetch HEAD of ../absent"),
        ([{"local": "../absent"}], "../absent is no dbt package"),
        ([{"local": "."}], "two projects are named 'shop'"),
        ([{"local": "{{ env_var('NEVER_SET') }}"}], "is not set"),
        ([{"private": "acme/tools"}], "give its `git` address"),
        (["acme/tools"], "must be a list of entries"),
    ],
)
def test_a_bad_declaration_is_named_and_nothing_is_written(shop, declared, said):
    assert said in refusal(shop, declared)
    assert sorted(path.name for path in shop.iterdir()) == ["dbt_project.yml", "packages.yml"]
