"""What a company has before it installs Lakemill: an authority, and a Postgres that wants a password and TLS."""

import contextlib
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import trustme

from lakemill_local.accounts import Account
from lakemill_local.postgres import Postgres
from tests.deployment.rig.network import free_port, is_listening
from tests.support.waiting import wait_until

# With what a URL has to escape.
PASSWORD = "canary-pg@pass/w0rd"


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.authority, self.ca_file = trustme.CA(), folder / "ca.crt"
        self.authority.cert_pem.write_to_path(self.ca_file)
        self.programs = Postgres(folder, folder).programs()
        self._numbers = itertools.count(1)

    def new_folder(self, name: str) -> Path:
        (folder := self.folder / f"{name}-{next(self._numbers)}").mkdir()
        return folder

    def certificate(self, *names: str, folder: Path | None = None) -> Path:
        """A folder with tls.crt and tls.key."""
        folder, issued = folder or self.new_folder("tls"), self.authority.issue_cert(*names)
        issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        issued.private_key_pem.write_to_path(folder / "tls.key")
        (folder / "tls.key").chmod(0o600)
        return folder

    def url(self, database: str) -> str:
        return f"postgresql://lakemill:{quote(PASSWORD, safe='')}@localhost:{self.port}/{database}"

    def verified(self, url: str) -> str:
        return f"{url}?sslmode=verify-full&sslrootcert={self.ca_file}"

    def new_database(self) -> str:
        name = f"db_{next(self._numbers)}"
        self.psql(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def psql(self, url: str, sql: str) -> str:
        return subprocess.check_output([self.programs / "psql", "-XAtc", sql, url], text=True).strip()

    @contextlib.contextmanager
    def postgres(self):
        account, folder = Account.for_postgres(), self.certificate("localhost")
        (folder / "password").write_text(PASSWORD)
        (folder / "hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        own = account.hand_over(folder)
        options = ["--no-sync", "--username=lakemill", f"--pwfile={own}/password", "--auth=scram-sha-256", "-EUTF8"]
        account.run([str(self.programs / "initdb"), "-D", f"{own}/data", *options])
        settings = (
            f"--listen_addresses=127.0.0.1 --port={self.port} --unix_socket_directories= --hba_file={own}/hba.conf "
            f"--ssl=on --ssl_cert_file={own}/tls.crt --ssl_key_file={own}/tls.key --fsync=off --jit=off"
        )
        control = [str(self.programs / "pg_ctl"), "-D", f"{own}/data"]
        account.run([*control, "start", "-l", f"{own}/log", "-o", settings])
        try:
            yield
        finally:
            account.run([*control, "stop", "-m", "immediate"])

    @contextlib.contextmanager
    def s3(self):
        """The endpoint of an S3 server, over TLS."""
        port, tls = free_port(), self.certificate("localhost")
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        command += ["-c", tls / "tls.crt", "-k", tls / "tls.key"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: is_listening(port), 60)
                yield f"https://localhost:{port}"
            finally:
                server.kill()


@contextlib.contextmanager
def running_site():
    with tempfile.TemporaryDirectory(prefix="lakemill-site-", dir="/tmp") as folder:
        site = Site(Path(folder))
        with site.postgres():
            yield site
