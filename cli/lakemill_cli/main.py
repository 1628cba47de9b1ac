"""This is the entry point. It imports only click, so that `--help` is quick."""

import contextlib
import gc
import importlib
import os
import sys

import click

# Each command's module under `commands`, and its line in the help.
_SECTIONS = {
    "Work on a folder": {
        "init": ("init", "Write a starter project."),
        "deps": ("deps", "Install the dbt packages of packages.yml."),
        "build": ("build", "Apply a folder, run it and wait: the everyday command."),
        "preview": ("preview", "Show the first rows of a model, without building it."),
        "plan": ("plan", "Check a folder, and show what would change."),
        "compile": ("plan", "Print the SQL that a folder would run."),
        "apply": ("plan", "Store a folder as a version."),
        "test": ("build", "Run the tests against what is built."),
        "freshness": ("build", "Check how old the sources are."),
        "run-operation": ("operations", "Run one macro of a folder."),
        "ci": ("ci", "Build and test the changes in a throwaway environment."),
    },
    "Runs": {
        "run": ("runs", "Queue a run of a project's current version."),
        "backfill": ("backfill", "Compute a range of time of incremental models again."),
        "runs": ("history", "List runs, newest first."),
        "show": ("history", "Show a run's steps, and the SQL that it ran."),
        "logs": ("history", "Print a run's log."),
        "cancel": ("runs", "Stop a run."),
        "retry": ("runs", "Run the steps that a run did not finish."),
        "rollback": ("runs", "Restore the tables that a run changed."),
        "prune": ("runs", "Drop the tables of removed models."),
        "maintain": ("runs", "Compact the lake and expire old lake snapshots."),
        "env": ("environments", "List and drop environments."),
    },
    "Projects": {
        "list": ("projects", "List projects."),
        "get": ("projects", "Show a project and its models."),
        "versions": ("projects", "List a project's versions, or compare two."),
        "lineage": ("projects", "Show what feeds what, by table or by column."),
        "contracts": ("projects", "Write a project's data contracts."),
        "artifacts": ("artifacts", "Write dbt's manifest.json and its other artifacts."),
        "configure": ("settings", "Change a project's schedule, limits or sharing."),
        "pause": ("settings", "Pause a project's schedule."),
        "resume": ("settings", "Resume a project's schedule."),
        "rename": ("settings", "Rename a project."),
        "delete": ("settings", "Remove a project, and leave its tables."),
    },
    "The lake": {
        "load": ("load", "Load CSV, Parquet, JSON, Excel or DuckDB files."),
        "drop": ("load", "Drop a table that no project builds."),
        "query": ("lake", "Run one read-only query."),
        "diff": ("diff", "Compare tables, or an environment with production."),
        "attach": ("lake", "Print the SQL with which DuckDB opens the lake."),
    },
    "Servers and tools": {
        "up": ("stack", "Start the local stack."),
        "down": ("stack", "Stop the local stack."),
        "status": ("stack", "Show the stack, its runners and its queue."),
        "backup": ("stack", "Save the local stack's state in a folder."),
        "restore": ("stack", "Bring the local stack back from a backup."),
        "ui": ("ui", "Open the web page."),
        "mcp": ("mcp", "Serve an agent over the Model Context Protocol."),
        "token": ("tokens", "Create, list and revoke access tokens."),
        "completion": ("completion", "Print the script for shell completion."),
    },
}
_COMMANDS = {name: entry for section in _SECTIONS.values() for name, entry in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, summary = _COMMANDS[cmd_name]
        members = vars(importlib.import_module(f"lakemill_cli.commands.{module}")).values()
        command = next(each for each in members if isinstance(each, click.Command) and each.name == cmd_name)
        command.short_help = summary
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            import difflib

            guesses = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(args[0], _COMMANDS, 1))
            ctx.fail(f"No such command {args[0]!r}.{guesses}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(13), summary) for name, (_, summary) in commands.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="lakemill", message="lakemill %(version)s")
@click.option("--server", metavar="ADDRESS", help="A catalog to use in place of the local stack.")
@click.option("--format", "output_format", type=click.Choice(["table", "json", "csv"]), help="How to print results.")
@click.option("--debug", is_flag=True, help="Show tracebacks.")
def lakemill(**_read_by_each_command: object) -> None:
    """Builds a folder of SQL models into tested tables in a DuckLake.

    Start with: lakemill init shop && lakemill build shop
    """


def main() -> None:
    # Most of a short command's time goes to imports, which make many objects and no garbage.
    gc.set_threshold(200_000)
    # gRPC would otherwise print its own notes about connections among ours.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        lakemill(prog_name="lakemill")
    except SystemExit as request:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        # Skips the teardown of the interpreter and of gRPC's threads, a tenth of a quick build.
        os._exit(int(request.code or 0))
