"""Options that several commands take."""

import tomllib
from collections.abc import Iterable
from typing import Annotated, Any

import typer

from rllib_envs.utils.errors import InputError

Out = Annotated[
    str | None, typer.Option(help="A new folder or URI for the run; by default, one under runs/.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: training.lr=0.001."),
]
Address = Annotated[str | None, typer.Option(help="An existing Ray cluster: HOST:PORT of its head, or auto.")]
Trust = Annotated[
    bool, typer.Option("--trust", help="Run any code that someone else's run or checkpoint names.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """From `key=value` pairs. A value is TOML, or else a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set takes KEY=VALUE, such as training.lr=0.001, not {assignment!r}")
        try:
            value = tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")
            overrides[key] = value["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides
