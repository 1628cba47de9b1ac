"""Runs a command for each line of input, with whichever Lakemill comes first on the path, and prints its result."""

import contextlib
import json
import sys

from click.testing import CliRunner

from lakemill_cli.main import lakemill

for line in sys.stdin:
    folder, words, env = json.loads(line)
    with contextlib.chdir(folder):
        done = CliRunner().invoke(lakemill, words, env=env, catch_exceptions=False)
    print(json.dumps([done.exit_code, done.stdout, done.stderr]), flush=True)
