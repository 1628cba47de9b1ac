"""Lets `python -m lakemill_gateway` start the gateway."""

from lakemill_gateway.main import main

main()
