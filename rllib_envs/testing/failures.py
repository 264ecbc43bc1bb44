"""Raising `AssertionError`, also under `python -O`."""

import contextlib
from collections.abc import Iterator

from rllib_envs.utils.imports import cause_of


@contextlib.contextmanager
def as_assertion(subject: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{subject}: {str(error) or cause_of(error)}") from error
    except Exception as error:  # whatever the code under test raises
        raise AssertionError(f"{subject}: {cause_of(error)}") from error


def assert_that(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
