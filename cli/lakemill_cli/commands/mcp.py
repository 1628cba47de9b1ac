"""`mcp` starts the server of tools for agents."""

import click

from lakemill_cli.app import App, command


@command()
@click.option("--read-only", is_flag=True, help="Hide the tools that change tables or projects.")
def mcp(app: App, read_only: bool) -> None:
    """Serve tools to an agent over stdin and stdout, with the Model Context Protocol."""
    # The SDK takes a second to import, which shell completion must not pay.
    from lakemill_cli.agent.server import make_server

    make_server(app, read_only).run()
