"""Serving the page on loopback, with data that follows runs as they train."""

import hashlib
import http.server
from collections.abc import Sequence
from typing import Any

from rllib_envs.experiments.reports.data import page_data
from rllib_envs.experiments.reports.page import html
from rllib_envs.experiments.runs.store import as_paths
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import to_json


class Watcher(http.server.ThreadingHTTPServer):
    def __init__(self, sources: Sequence[Source], port: int) -> None:
        self._given, self._data = sources, {"stamp": ""}
        self.data()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}; choose another --port"
            ) from None

    def data(self) -> dict[str, Any]:
        """Read again only when a file has changed."""
        sources = as_paths(self._given)
        patterns = ("*.json", "*/result.json", "*/failure.txt")
        files = [
            f for s in sources for f in ([s] if s.is_file() else (f for p in patterns for f in s.glob(p)))
        ]
        ours = [file for file in files if file.is_file() and not file.name.startswith("experiment_state")]
        stamp = hashlib.sha256(repr([(file, file.stat().st_mtime_ns) for file in ours]).encode()).hexdigest()
        if stamp != self._data["stamp"]:
            self._data = page_data(sources) | {"stamp": stamp}
        return self._data


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Watcher

    def do_GET(self) -> None:
        path, _, known_stamp = self.path.partition("?")
        # A page elsewhere could otherwise point its own name at this address and read the runs.
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            return self.send_error(403)
        if path not in ("/", "/data.json"):
            return self.send_error(404)
        try:
            data = self.server.data()
        except (InputError, OSError) as error:
            return self._send(503, "text/plain; charset=utf-8", str(error))
        if path == "/":
            return self._send(200, "text/html; charset=utf-8", html(data))
        self._send(200, "application/json", "null" if known_stamp == data["stamp"] else to_json(data, None))

    def _send(self, status: int, kind: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
