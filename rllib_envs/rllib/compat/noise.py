"""Sending Ray's chatter somewhere else."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import TextIO

_LOGGERS = ("ray", "ray.rllib", "ray.tune", "ray.train")


@contextlib.contextmanager
def ray_output_to(stream: TextIO | None) -> Iterator[None]:
    """Redirects Ray's loggers and, since its workers print through them, stdout and stderr. None discards."""
    stream = stream or io.StringIO()
    handler = logging.StreamHandler(stream)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):
            if logger.handlers:
                stack.callback(setattr, logger, "handlers", logger.handlers)
                logger.handlers = [handler]
        stack.enter_context(contextlib.redirect_stdout(stream))
        stack.enter_context(contextlib.redirect_stderr(stream))
        yield
