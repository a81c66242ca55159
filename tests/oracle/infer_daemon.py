"""A daemon for tests that infer thousands of small models, where starting processes would take all the time."""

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
        self._socket = f"{self._folder.name}/socket"
        self._process = subprocess.Popen([opdock(), "serve", "--socket", self._socket], stderr=subprocess.DEVNULL)
        while self._process.poll() is None:
            try:
                self._connect().close()
                return self
            except OSError:
                time.sleep(0.01)
        raise Invalid(f"opdock serve ended with status {self._process.returncode}")

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.wait()
        self._folder.cleanup()

    def infer(self, model: Path, output: Path) -> str:
        """Returns the error, or "" if the output was written."""
        connection = http.client.HTTPConnection("opdock")
        with self._connect() as connection.sock:
            body = json.dumps({"input": str(model), "output": str(output)})
            connection.request("POST", "/v1/infer", body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read().decode()
        return "" if reply.status == 200 else str(json.loads(text)["error"])

    def _connect(self) -> socket.socket:
        client = socket.socket(socket.AF_UNIX)
        try:
            client.connect(self._socket)
        except OSError:
            client.close()
            raise
        return client
