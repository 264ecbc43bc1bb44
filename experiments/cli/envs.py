"""The commands that list, create, play and serve envs."""

import contextlib
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from rllib_envs import registry
from rllib_envs.experiments.cli.options import Assignments, Trust, parse_assignments
from rllib_envs.experiments.console import plain_console
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import printable
from rllib_envs.utils.trust import trusting


def list_(
    preset: Annotated[
        str | None, typer.Argument(help="Print this preset, or an env's, to start a file from.")
    ] = None,
) -> None:
    """List the envs, their baselines and the presets."""
    from rllib_envs.core.settings import lower_keys
    from rllib_envs.utils.files import read_toml

    presets = registry.presets()
    if preset is not None:
        if (spec := registry.find_spec(preset)) and not (preset := spec.default_preset or ""):
            raise InputError(f"{spec.id} is an env that has no preset; `rllib-envs list` shows those that do")
        if preset.lower() not in presets:
            raise registry.unknown_name("preset", preset, presets)
        return print(presets[preset.lower()].read_text(encoding="utf-8"), end="")
    envs, files = Table("env", "task", "baselines", box=None), Table("preset", "trains", box=None)
    envs.columns[0].no_wrap = files.columns[0].no_wrap = True
    for spec in registry.specs().values():
        envs.add_row(
            spec.id, printable(spec.summary), _or_warning(lambda of: ", ".join(of.load_baselines()), spec)
        )
    for name, path in presets.items():
        files.add_row(
            printable(name), _or_warning(lambda of: lower_keys(read_toml(of)).get("description", ""), path)
        )
    plain_console().print(envs, "", files, soft_wrap=False)


def _or_warning(describe: Callable[[Any], str], subject: object) -> str:
    """One plug-in's fault must not hide the others."""
    try:
        return printable(describe(subject))
    except InputError as error:
        print(f"warning: {printable(error)}", file=sys.stderr)
        return "(cannot be loaded)"


def new(
    name: Annotated[str, typer.Argument(help="The task's name, such as house-sale.")],
    out: Annotated[Path | None, typer.Option(help="A new folder for the package; by default ./NAME.")] = None,
) -> None:
    """Write an installable package with a small task, to change into your own."""
    from rllib_envs.experiments.cli.scaffold import Names, write_package

    names = Names.of(name)
    folder = shlex.quote(str(write_package(names, out or names.preset)))
    print(printable(f"Wrote the task {names.env_id} to {folder}. Next:\n"))
    print(printable(f"  pip install -e {folder}\n  pytest {folder}\n  rllib-envs train {names.preset}"))


def play(
    env: Annotated[str, typer.Argument(metavar="ID", help="A text env, or the numeric form of one.")],
    role: Annotated[
        str | None, typer.Option("--as", help="Your agent or role; by default the first.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(help="Any policy that eval takes; by default, the task's script.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Play the same episode again.")] = None,
    assignments: Assignments = None,
    trust: Trust = False,
) -> None:
    """Play an episode at the terminal, and see your score."""
    from rllib_envs.experiments.evaluation import playing

    with trusting(trust):
        playing.play(env, role, against, seed, _env_config(assignments))


def serve(
    env: Annotated[str, typer.Argument(metavar="ID", help="A single-agent text env.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="OPENENV_TOKEN", help="Clients send it as a bearer token.")
    ] = None,
    max_sessions: Annotated[int, typer.Option(min=1, help="Clients at once.")] = 128,
    assignments: Assignments = None,
) -> None:
    """Serve a text env to OpenEnv clients."""
    from rllib_envs.openenv import serve

    def announce(url: str) -> None:
        print(f"Serving {env} at {url} until Ctrl-C", flush=True)

    with contextlib.suppress(KeyboardInterrupt):
        serve(
            env,
            _env_config(assignments),
            host=host,
            port=port,
            token=token,
            max_sessions=max_sessions,
            on_ready=announce,
        )


def _env_config(assignments: list[str] | None) -> dict[str, Any]:
    given = parse_assignments(assignments or [])
    return {key.removeprefix("env_config."): value for key, value in given.items()}
