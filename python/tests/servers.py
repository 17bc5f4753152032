"""Servers on loopback: nginx, moto's S3, and a proxy that delays requests and spoils some."""

import asyncio
import contextlib
import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from typing import NamedTuple

HOST = "127.0.0.1"
NGINX = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
#: Variables that could send a request, or the search for credentials, anywhere but to these servers.
REDIRECTING = re.compile(r"(AWS|GOOGLE|AZURE)_.*|IDENTITY_ENDPOINT|.*_PROXY", re.IGNORECASE)


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def serving(command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 120
            while True:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
                    break
                assert process.poll() is None and time.monotonic() < deadline, f"{command} did not start"
                time.sleep(0.02)
            yield port
        finally:
            process.terminate()


def nginx(root, scratch, *, certificate=None):
    """Serve `root`, and again below /no-ranges/ and /no-etag/. `certificate` is a file that has its key too."""
    port = free_port()
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    tls = f"ssl; ssl_certificate {certificate}; ssl_certificate_key {certificate}" if certificate else ""
    (scratch / "nginx.conf").write_text(f"""
        daemon off; master_process off; user {getpass.getuser()}; pid {scratch}/pid;
        events {{}}
        http {{
            access_log off; sendfile on; {" ".join(f"{kind}_temp_path {scratch};" for kind in kinds)}
            server {{
                listen {HOST}:{port} {tls};
                root {root};
                location /no-ranges/ {{ alias {root}/; max_ranges 0; }}
                location /no-etag/ {{ alias {root}/; etag off; }}
                location ~ ^/moved(/.*) {{ return 302 $1; }}
            }}
        }}
    """)
    return serving([NGINX, "-c", scratch / "nginx.conf", "-e", "stderr"], port)


def moto():
    port = free_port()
    return serving([sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(port)], port)


class Request(NamedTuple):
    time: float
    head: str

    @property
    def length(self):
        first, last = re.search(r"range: bytes=(\d+)-(\d+)", self.head).groups()
        return int(last) + 1 - int(first)


class Proxy:
    """Passes GET requests on to a port, each after `delay` seconds, and lists them in `requests`.

    A request first takes the next of `faults`, if there is one: a status to answer with, `reset`, `stall`,
    `cut` to break off within the body, or `None` to pass.
    """

    def __init__(self, upstream, delay=0.0):
        self.upstream, self.delay = upstream, delay
        self.faults, self.requests = deque(), []
        self._socket = socket.create_server((HOST, 0))
        self.url = f"http://{HOST}:{self._socket.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def round_trips(self):
        """The longest chain of requests of which each could have waited for the answer to the one before."""
        count, answered = 0, 0.0
        for request in self.requests:
            if request.time >= answered:
                count, answered = count + 1, request.time + self.delay
        return count

    def _run(self):
        async def serve():
            server = await asyncio.start_server(self._connection, sock=self._socket, backlog=1024)
            await self._stop.wait()
            server.close()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _connection(self, reader, writer):
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError), contextlib.closing(writer):
            answers, upstream = await asyncio.open_connection(HOST, self.upstream, limit=1 << 20)
            with contextlib.closing(upstream):
                while await self._exchange(reader, writer, answers, upstream):
                    await writer.drain()

    async def _exchange(self, reader, writer, answers, upstream):
        """Deal with one request, and say whether the connection goes on."""
        head = await reader.readuntil(b"\r\n\r\n")
        self.requests.append(Request(time.monotonic(), head.decode()))
        fault = self.faults.popleft() if self.faults else None
        await asyncio.sleep(self.delay)
        if fault == "stall":
            await reader.read()
        if fault in ("reset", "stall"):
            return False
        if isinstance(fault, int):
            # Real stores quote the request too.
            region = "x-amz-bucket-region: eu-west-3"
            writer.write(f"HTTP/1.1 {fault} X\r\n{region}\r\nContent-Length: {len(head)}\r\n\r\n".encode() + head)
            return True
        upstream.write(head)
        answer = await answers.readuntil(b"\r\n\r\n")
        body = await answers.readexactly(int(re.search(rb"(?i)content-length: (\d+)", answer)[1]))
        writer.write(answer + (body[: len(body) // 2] if fault == "cut" else body))
        return fault != "cut" and b"connection: close" not in answer.lower()
