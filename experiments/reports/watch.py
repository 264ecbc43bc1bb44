"""Serving the page on loopback, with data that follows runs as they train."""

import hashlib
import http.server
from collections.abc import Sequence
from typing import Any

from rllib_envs.experiments.reports.blocks import Record
from rllib_envs.experiments.reports.data import page_data
from rllib_envs.experiments.reports.layout import layout
from rllib_envs.experiments.reports.page import html
from rllib_envs.experiments.reports.status import changes, status
from rllib_envs.experiments.runs.store import as_paths
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import to_json


class Watcher(http.server.ThreadingHTTPServer):
    def __init__(self, sources: Sequence[Source], port: int) -> None:
        self._given = sources
        self._read: tuple[str, list[Record], Record] = "", [], {}  # the files' stamp, the runs and their page
        self.page()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}; choose another --port"
            ) from None

    def page(self) -> Record:
        """The runs are read again only when a file has changed, but a killed writer changes none."""
        sources = as_paths(self._given)
        stamp = hashlib.sha256(repr(changes(sources)).encode()).hexdigest()
        if stamp != self._read[0]:
            data = page_data(sources)
            self._read = stamp, data["runs"], layout(data)
        stamp, runs, page = self._read
        return {**page, "stamp": stamp, "status": status(runs, sources, is_watched=True)}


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
            page = self.server.page()
        except (InputError, OSError) as error:
            return self._send(503, "text/plain; charset=utf-8", str(error))
        if path == "/":
            return self._send(200, "text/html; charset=utf-8", html(page))
        news = {"status": page["status"]} if known_stamp == page["stamp"] else page
        self._send(200, "application/json", to_json(news, None))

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
