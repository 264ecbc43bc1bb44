"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path | None, typer.Option(help="A new folder for the run; by default, one under runs/.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: training.lr=0.001."),
]
Address = Annotated[str | None, typer.Option(help="An existing Ray cluster: HOST:PORT of its head, or auto.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
