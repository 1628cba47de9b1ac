"""Loopback ports, and HTTP servers that note what they were asked."""

import contextlib
import itertools
import os
import socket
import socketserver
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Below the range from which the kernel picks for outgoing connections, and apart from other test processes.
_ports = itertools.count(10_000 + os.getpid() % 100 * 200)


def free_port() -> int:
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@contextlib.contextmanager
def http_server(answer):
    """`answer(request, body)` gives a status, bytes and perhaps headers.

    The server has `url`, and the `paths` that it was asked for.
    """

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            server.paths.append(self.path)
            status, body, *headers = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def name_server(addresses: list[str]):
    """Gives its own address. Every name has those that the list holds at the time, as a headless Service's would."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, reply = self.request
            question = query[12 : query.index(0, 12) + 5]
            found = list(addresses) if question.endswith(b"\0\1\0\1") else []  # It has only records of type A.
            records = (struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(each) for each in found)
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            reply.sendto(header + question + b"".join(records), self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
