"""The session process. Its arguments are a socket to its runner and a scratch folder.

Standard input carries nothing: it closes when the runner dies.
"""

import contextlib
import os
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import duckdb

from lakemill.v1.rendering_pb2 import Rendered, Replay
from lakemill.v1.session_pb2 import FAULT_KIND_TRANSIENT, LeaseSessionRequest, LeaseSessionResponse
from lakemill_common.lake_settings import LakeSettings
from lakemill_common.role_keys import RoleKeys
from lakemill_runner.framing import LENGTH, framed
from lakemill_runner.session import disk
from lakemill_runner.session.commands import Commands
from lakemill_runner.session.database import Database
from lakemill_runner.session.diagnosis import diagnose
from lakemill_runner.session.ducklake import WritableLake

# Postgres may be starting beside us, or another session may be creating the lake.
_PATIENCE_SECONDS = 15
# These write next to nothing, or are how a full disk is freed.
_NEVER_STOPPED = ("open", "fence", "begin", "commit", "abandon", "drop", "compact", "sweep")


def main() -> None:
    runner, scratch = socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])
    settings = LakeSettings.from_env().for_long_transactions()
    threading.Thread(target=_die_with_runner, args=[os.dup(0), scratch], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    commands, requests, sending = None, _requests(runner.makefile("rb")), threading.Lock()

    def send(response: LeaseSessionResponse) -> None:
        with sending:
            runner.sendall(framed(response))

    def render(replay: Replay) -> Rendered:
        send(LeaseSessionResponse(replay=replay))
        return next(requests).rendered

    try:
        database = Database(settings, scratch)
        keys = RoleKeys(database.connection, settings)
        lake = _open_lake(database.connection, settings)
        commands = Commands(database, lake, send, render)
    except Exception as error:
        failure = error
    for request in requests:
        response = LeaseSessionResponse()
        try:
            if not commands:
                raise failure
            if request.WhichOneof("command") in ("open", "begin"):
                keys.renew()
            with _guarding_disk(lake, scratch, request), database.blaming_attachments():
                commands.carry_out(request, response)
        except Exception as error:
            response.fault.CopyFrom(diagnose(error, committing=request.HasField("commit")))
            response.fault.message = settings.redact(response.fault.message)
            response.fault.ends_session |= not commands
            if commands and keys.may_have_caused(error):
                response.fault.kind, response.fault.ends_session = FAULT_KIND_TRANSIENT, True
        send(response)
        if commands and request.HasField("commit") and not response.HasField("fault"):
            commands.after_commit()


def _guarding_disk(
    lake: WritableLake, scratch: Path, request: LeaseSessionRequest
) -> contextlib.AbstractContextManager[None]:
    command = request.WhichOneof("command")
    if command in _NEVER_STOPPED:
        return contextlib.nullcontext()
    return disk.watching(lake, scratch, writes_lake=request.run_step.build or command in ("load", "restore"))


def _open_lake(connection: duckdb.DuckDBPyConnection, settings: LakeSettings) -> WritableLake:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return WritableLake.open(connection, settings)
        except duckdb.Error as error:
            if time.monotonic() > deadline or "authentication failed" in str(error):
                raise
            time.sleep(0.05)


def _requests(stream: BinaryIO) -> Iterator[LeaseSessionRequest]:
    while header := stream.read(LENGTH.size):
        yield LeaseSessionRequest.FromString(stream.read(LENGTH.unpack(header)[0]))


def _die_with_runner(pipe: int, scratch: Path) -> None:
    os.read(pipe, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main()
