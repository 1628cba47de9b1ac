"""`python -m lakemill_local HOME [CODE_STAMP]`: the CLI starts this in the background."""

import os
import sys
from pathlib import Path

from lakemill_common.settings import SettingsError
from lakemill_local.home import Home
from lakemill_local.supervisor import Supervisor


def main(home: str, code_stamp: str = "") -> None:
    os.umask(0o077)
    try:
        Supervisor(Home(Path(home)), code_stamp).run()
    except (SettingsError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
