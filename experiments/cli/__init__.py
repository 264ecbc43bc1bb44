"""The `rllib-envs` command. Commands import what they need, so that `--help` stays quick."""

import importlib.metadata
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from rich.markup import escape

from rllib_envs import registry
from rllib_envs.core.task import Ref
from rllib_envs.experiments.cli import envs, evaluating, training
from rllib_envs.experiments.cli.bench import bench
from rllib_envs.experiments.errors import EvaluationFailed, TrainingFailed
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.garbage import collect_less_often
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.terminal import printable, warn

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.demo,
    "list": envs.list_,
    "new": envs.new,
    "train": training.train,
    "resume": training.resume,
    "upgrade": training.upgrade,
    "eval": evaluating.eval_,
    "show": evaluating.show,
    "report": training.report,
    "cross-play": evaluating.cross_play,
    "tournament": evaluating.tournament,
    "export": evaluating.export,
    "record": evaluating.record,
    "play": envs.play,
    "serve": envs.serve,
}


def _new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, **options)


def _add_task_command(name: str, summary: str, function: Ref) -> None:
    """Its function is imported only when it is run, and then reads the arguments itself."""
    if name in (*_COMMANDS, "bench"):
        warn(f"the command {function} is left out: {name} is a duplicate of one of ours")
        return

    @app.command(
        name,
        help=escape(printable(summary)),
        add_help_option=False,
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    )
    def run(context: typer.Context) -> None:
        single = _new_app()
        single.command()(import_named(function, owner=f"the command {name}"))
        single(context.args, prog_name=context.command_path)


app = _new_app(help="Train and evaluate RLlib policies on tasks with exact metrics.", no_args_is_help=True)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"rllib-envs {importlib.metadata.version('rllib-envs')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


for _name, _function in _COMMANDS.items():
    app.command(_name)(_function)
app.add_typer(bench, name="bench")
for _task in registry.tasks().values():
    for _name, _command in _task.commands.items():
        _add_task_command(_name, *_command)


def main() -> None:
    collect_less_often()
    try:
        app()
    except (InputError, TrainingFailed, EvaluationFailed) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
