"""This lets `python -m lakemill_cli` run the command."""

from lakemill_cli.main import main

main()
