"""`python -m lakemill_local COMMAND HOME ARGUMENT`, which only the CLI runs.

It starts `serve HOME CODE_STAMP` in the background, and waits for `backup HOME PATH` and `restore HOME PATH`.
"""

import os
import sys
from pathlib import Path

from lakemill_common.settings import SettingsError
from lakemill_local import backups, services
from lakemill_local.home import Home
from lakemill_local.supervisor import Supervisor


def main(command: str, home: str, argument: str) -> None:
    os.umask(0o077)
    services.clean_environment()
    try:
        match command:
            case "serve":
                Supervisor(Home(Path(home)), argument).run()
            case "backup":
                backups.back_up(Home(Path(home)), Path(argument))
            case "restore":
                print(backups.stage(Home(Path(home)), Path(argument)), end="")
    except (SettingsError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
