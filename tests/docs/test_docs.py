"""The manual's commands are run as they are written."""

import os
import re
import subprocess
from pathlib import Path

import click
import pytest

from lakemill_cli.main import lakemill
from tests.support.stack import LAKEMILL, running_stack

REPOSITORY = Path(__file__).parents[2]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")), *REPOSITORY.glob("examples/*/README.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# They run until they are stopped, or need a deployment.
UNENDING = re.compile(r"lakemill (ui|mcp)\b|--server")


@pytest.fixture
def new_stack(unused_home):
    with running_stack(unused_home) as stack:
        yield stack


@pytest.fixture
def shell(new_stack, tmp_path):
    """Runs a script in a folder that stands for a checkout, on a new stack. `# exits 1` marks a line that must."""
    env = new_stack.env | {"PATH": f"{Path(LAKEMILL).parent}:{os.environ['PATH']}", "LAKEMILL_SERVER": new_stack.server}
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")

    def run(script):
        script = re.sub(r"^(.*)# exits (\d)$", r"s=0; \1 || s=$?; test $s = \2", script, flags=re.MULTILINE)
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    run.env = env
    return run


def blocks(page):
    return BLOCK.findall((REPOSITORY / page).read_text())


# The pages of one group name different tables, and so can share a stack.
@pytest.mark.parametrize(
    "pages",
    [
        "quickstart",
        "loading",
        "artifacts access",
        "dbt packages hooks",
        "changing-models",
        "shipping snapshots",
        "incremental-models backfills refresh",
        "tests-and-contracts unit-tests templates python-models previews lineage schedules",
    ],
)
def test_a_walkthrough_prints_what_its_page_shows(shell, pages):
    for page in pages.split():
        walk_through(page, {"sh": shell})


def test_the_how_tos_of_exports_and_of_python_print_what_they_show(shell, postgres, tmp_path, monkeypatch, capsys):
    def python(code):
        exec(code, notebook)
        return capsys.readouterr().out

    notebook, shell.env["BI_URL"] = {}, postgres.new_database()
    shell.env["PATH"] += f":{postgres.postgres.programs()}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAKEMILL_SERVER", shell.env["LAKEMILL_SERVER"])
    walk_through("exports", {"sh": shell})
    walk_through("python", {"sh": shell, "python": python})


def walk_through(page, runners):
    for language, text in blocks(f"docs/{page}.md"):
        if language in runners:
            printed = [" ".join(line.split()) for line in runners[language](text).splitlines()]
        elif language == "text":
            for line in text.splitlines():
                pattern = re.escape(" ".join(line.split())).replace("…", ".*")
                assert any(re.fullmatch(pattern, each) for each in printed), f"{line!r} is not in {printed}"


@pytest.mark.parametrize("page", ["README.md", "examples/shop/README.md"])
def test_a_readmes_lakemill_commands_succeed(shell, page):
    lines = [line for language, text in blocks(page) if language == "sh" for line in text.splitlines()]
    commands = [line for line in lines if line.startswith("lakemill ") and not UNENDING.search(line)]
    assert shell("\n".join(commands))


def test_the_demo_shows_a_result():
    path = f"{Path(LAKEMILL).parent}:{os.environ['PATH']}"
    shown = subprocess.check_output(
        [REPOSITORY / "scripts/demo.sh"], env={**os.environ, "PATH": path}, stderr=subprocess.STDOUT, text=True
    )
    before, after = (float(row.split()[2]) for row in shown.splitlines() if row.startswith("Equipment"))
    assert after - before == 590
    assert "refreshed by customer_id" in shown
    assert re.search(r"only_sales_count_towards_a_margin +passed", shown)


def all_options(command):
    own = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
    subcommands = (
        [command.get_command(None, name) for name in command.list_commands(None)]
        if isinstance(command, click.Group)
        else []
    )
    return own.union(["--help"], *map(all_options, subcommands))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_a_page_names_only_commands_and_options_that_exist(page):
    for name, rest in re.findall(
        r"(?:^|`|run: |\")lakemill ([a-z][a-z-]*)\b([^`|&#\n]*)", page.read_text(), re.MULTILINE
    ):
        command = lakemill.get_command(None, name)
        assert command, f"lakemill {name}"
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= all_options(command), f"lakemill {name}{rest}"


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in (*PAGES, REPOSITORY / "CHANGELOG.md", REPOSITORY / "CONTRIBUTING.md"):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    manual = (REPOSITORY / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in manual] == []


def test_the_reference_has_every_command_and_only_real_options():
    reference = (REPOSITORY / "docs/cli.md").read_text()
    assert [name for name in lakemill.list_commands(None) if not re.search(rf"`{name}\b", reference)] == []
    assert set(re.findall(r"--[a-z][a-z-]+", reference)) <= all_options(lakemill)
