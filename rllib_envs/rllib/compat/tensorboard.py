"""Tune's TensorBoard logger, made to write in the caller's thread.

tensorboardX writes in a thread of its own. A full disk kills that thread, and training then waits forever on
its queue.
"""

import os
from typing import Any

from ray.tune.logger import TBXLoggerCallback
from tensorboardX import FileWriter, SummaryWriter
from tensorboardX.event_file_writer import EventsWriter


class _Events(EventsWriter):
    add_event = EventsWriter.write_event


class _File(FileWriter):
    def __init__(self, folder: str) -> None:
        self.event_writer = _Events(os.path.join(folder, "events"))
        self._default_metadata: dict[str, Any] = {}


class _Summaries(SummaryWriter):
    file_writer: _File | None

    def _get_file_writer(self) -> _File:
        if self.file_writer is None:
            self.file_writer = _File(self.logdir)
            self.all_writers = {self.logdir: self.file_writer}
        return self.file_writer


class TensorBoardLogger(TBXLoggerCallback):
    def __init__(self) -> None:
        super().__init__()
        self._summary_writer_cls = _Summaries
