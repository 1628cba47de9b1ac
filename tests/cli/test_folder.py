"""Which files of a folder are sent."""

import functools
import os
import subprocess
import sys

import pytest

from lakemill_cli import folder
from lakemill_cli.folder import read_source
from lakemill_cli.git import git_commit
from lakemill_cli.refusal import RefusalError


def sent(root, *paths, **contents):
    for path, content in {**dict.fromkeys(paths, ""), **contents}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content)
    return [file.path for file in read_source(root).files]


def test_code_and_seeds_are_sent_and_other_data_is_not(tmp_path):
    wanted = ["a.SQL", "b.py", "c.yml", "d.yaml", "e.md", "products/p/seeds/deep/f.csv", "seeds/g.CSV"]
    assert sent(tmp_path, *wanted, "data/orders.csv", "seeds/big.parquet", "myseeds/h.csv") == wanted


def test_hidden_files_and_environments_of_any_name_are_skipped(tmp_path):
    noise = [
        ".git/x.sql",
        "models/.#a.sql",
        "tools/pyvenv.cfg",
        "tools/lib/x.py",
        "node_modules/x.md",
        "dbt_packages/m.sql",
    ]
    assert sent(tmp_path, "models/a.sql", *noise) == ["models/a.sql"]


def test_folders_named_like_dbts_output_are_skipped_only_at_the_top_of_a_dbt_project(tmp_path):
    models = ["logs/a.sql", "models/logs/b.sql", "target/c.sql"]
    assert sent(tmp_path, *models) == models
    assert sent(tmp_path, "dbt_project.yml") == ["dbt_project.yml", "models/logs/b.sql"]


def test_the_project_file_may_name_other_folders_for_seeds_and_output(tmp_path):
    settings = {"dbt_project.yml": "\ufeffseed-paths: ['./data/']\r\ntarget-path: out\r\n"}
    assert sent(tmp_path, "data/a.csv", "database/b.csv", "out/c.sql", **settings) == ["data/a.csv", "dbt_project.yml"]


@pytest.mark.parametrize("text", ["seed-paths: [", "seed-paths", "seed-paths: {a: [b]}", "seed-paths: " + "[" * 5000])
def test_a_broken_project_file_is_still_sent_for_the_planner_to_report(tmp_path, text, request):
    # The planner's tests raise the limit in this process, and the command has Python's own.
    request.addfinalizer(functools.partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(1000)
    assert sent(tmp_path, **{"lakemill.yml": text}) == ["lakemill.yml"]


def test_an_ignore_file_is_honoured(tmp_path):
    rules = {".dbtignore": "scratch/\n*.py\n!keep.py\n"}
    assert sent(tmp_path, "a.sql", "b.py", "keep.py", "models/scratch/c.sql", **rules) == ["a.sql", "keep.py"]


def test_dbts_ignore_file_may_name_what_to_keep_and_never_hides_the_project_file(tmp_path):
    kept = ["dbt_project.yml", "macros/deep/a.sql", "models/old/b.sql", "profiles.yml"]
    rules = {".dbtignore": "*\n!macros/\n!models/old/b.sql\n"}
    assert sent(tmp_path, *kept, "models/old/c.sql", "models/d.sql", **rules) == kept


def test_links_are_followed_without_looping(tmp_path):
    sent(tmp_path, "project/models/a.sql", "shared/b.sql")
    (tmp_path / "project/models/shared").symlink_to(tmp_path / "shared")
    (tmp_path / "shared/back").symlink_to(tmp_path / "project")
    (tmp_path / "project/up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "project/pipe.sql")
    assert sent(tmp_path / "project") == ["models/a.sql", "models/shared/b.sql"]


def test_a_folder_with_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MAX_FILES", 2)
    with pytest.raises(RefusalError, match="more than 2 project files"):
        sent(tmp_path, "a.sql", "b.sql", "c.sql")


def test_a_huge_seed_is_refused_by_its_size_alone(tmp_path):
    sent(tmp_path, "seeds/huge.csv")
    os.truncate(tmp_path / "seeds/huge.csv", 2**40)
    with pytest.raises(RefusalError, match=r"seeds/huge\.csv.*lakemill load"):
        read_source(tmp_path)


def test_the_commit_is_the_one_that_git_names_in_every_layout(tmp_path):
    def git(*args, cwd=tmp_path / "repo"):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *args], cwd=cwd, text=True).strip()

    project = tmp_path / "repo/project"
    project.mkdir(parents=True)
    git("init", "-q")
    assert git_commit(project) == ""
    for step in (["commit", "-q", "--allow-empty", "-m", "a"], ["pack-refs", "--all"], ["checkout", "-q", "--detach"]):
        git(*step)
        assert git_commit(project) == git("rev-parse", "HEAD")
    git("worktree", "add", "-q", "../other")
    assert git_commit(tmp_path / "other") == git("rev-parse", "HEAD")


def test_a_local_package_inside_the_project_is_sent_once_and_without_its_own_tests(tmp_path):
    (tmp_path / "dbt_packages").mkdir()
    (tmp_path / "dbt_packages/kit").symlink_to(tmp_path / "lib/kit")
    inner = ["dbt_project.yml", "macros/m.sql", "integration_tests/models/m.sql", "README.md"]
    assert sent(tmp_path, "a.sql", *(f"lib/kit/{path}" for path in inner)) == ["a.sql"]
    [package] = read_source(tmp_path).packages
    assert (package.folder, [file.path for file in package.files]) == ("dbt_packages/kit/", inner[:2])
