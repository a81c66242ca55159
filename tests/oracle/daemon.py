"""A daemon for benchmarks, and for tests of so many small models that starting processes would take all the time."""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

from oracle.binary import Invalid, opdock


class Daemon:
    """Runs `opdock serve` on a socket of its own for the length of a `with` block."""

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory()
        self.socket = f"{self._folder.name}/socket"
        log = Path(self._folder.name, "log")
        with log.open("w") as stderr:
            self._process = subprocess.Popen([opdock(), "serve", "--socket", self.socket], stderr=stderr)
        while self._process.poll() is None:
            try:
                self._request("GET", "/healthz")  # the socket is there before the plugins are
                return self
            except OSError:
                time.sleep(0.01)
        raise Invalid(f"opdock serve ended with status {self._process.returncode}: {log.read_text()}")

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()
        self._folder.cleanup()

    def infer(self, model: Path, output: Path) -> str:
        """Returns the error, or "" if the output was written."""
        return self.post("infer", model, output)

    def post(self, job: str, source: Path, output: Path, **options: object) -> str:
        """Runs a job, and returns its error or ""."""
        body = json.dumps({"input": str(source), "output": str(output), **options})
        status, text = self._request("POST", f"/v1/{job}", body)
        return "" if status == 200 else str(json.loads(text)["error"])

    def _request(self, method: str, route: str, body: str | None = None) -> tuple[int, str]:
        connection = http.client.HTTPConnection("opdock")
        with self._connect() as connection.sock:
            connection.request(method, route, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def _connect(self) -> socket.socket:
        client = socket.socket(socket.AF_UNIX)
        try:
            client.connect(self.socket)
        except OSError:
            client.close()
            raise
        return client
