"""The `rllib-envs` command. Commands import what they need, so that `--help` stays quick."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from rllib_envs import registry
from rllib_envs.experiments.experiment import PRESETS, parse_assignments
from rllib_envs.experiments.runs import TrainingFailed, to_json
from rllib_envs.experiments.tables import plain_console, print_evaluation
from rllib_envs.terminal import printable
from rllib_envs.validation import InputError, read_toml, unknown

app = typer.Typer(
    help="Train and evaluate RLlib policies on tasks with exact metrics.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path | None, typer.Option(help="A new folder for the run; by default, one under runs/.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting: env_config.task=adversarial."),
]


@app.command()
def demo(out: Out = None) -> None:
    """Train a buyer, then a compressor, in about two minutes."""
    from rllib_envs.experiments.demo import demo

    print(f"\nFor the curves: tensorboard --logdir {printable(demo(out))}")


@app.command("list")
def list_(
    preset: Annotated[str | None, typer.Argument(help="Print this preset, to start a file from.")] = None,
) -> None:
    """List the envs, their baselines and the presets."""
    if preset is not None:
        if preset.lower() not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        print(PRESETS[preset.lower()].read_text(), end="")
        return
    envs, presets = Table("env", "task", "baselines", box=None), Table("preset", "trains", box=None)
    envs.columns[0].no_wrap = presets.columns[0].no_wrap = True
    for entry in registry.ENTRIES.values():
        envs.add_row(
            entry.id, entry.summary, ", ".join(entry.load(entry.baselines) if entry.baselines else ())
        )
    for name, path in PRESETS.items():
        presets.add_row(name, read_toml(path)["description"])
    plain_console().print(envs, "", presets, soft_wrap=False)


@app.command()
def train(
    experiment: Annotated[str, typer.Argument(help="A preset or a TOML file.")],
    out: Out = None,
    seed: Annotated[int | None, typer.Option(help="Train this seed; by default 0.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Train this many seeds, from 0.")] = None,
    steps: Annotated[int | None, typer.Option(help="Env steps per seed; schedules stretch to fit.")] = None,
    assignments: Assignments = None,
) -> None:
    """Train through Tune, and compare it with the baselines."""
    if seed is not None and seeds is not None:
        raise InputError("give --seed or --seeds, not both")
    from rllib_envs.experiments.training import train

    chosen = [seed or 0] if seeds is None else seeds
    train(experiment, out, seeds=chosen, steps=steps, overrides=parse_assignments(assignments or []))


@app.command("eval")
def eval_(
    source: Annotated[
        str, typer.Argument(help="A run folder; with --policy, also a preset, env id or TOML file.")
    ],
    policy: Annotated[str | None, typer.Option(help="A baseline, or for a text env module:function.")] = None,
    episodes: Annotated[
        int | None, typer.Option(help="Fresh episodes; by default 20,000; WebShop 4,000; text 100.")
    ] = None,
    transcripts: Annotated[
        Path | None, typer.Option(help="Save text episodes to this new JSON lines file.")
    ] = None,
    assignments: Assignments = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Evaluate a run's best checkpoints, or a baseline. This starts no Ray."""
    from rllib_envs.experiments.evaluation import baseline, evaluate

    overrides = parse_assignments(assignments or [])
    if (
        policy is None
        and not Path(source).is_dir()
        and (source in {*PRESETS, *registry.ENV_IDS} or Path(source).is_file())
    ):
        raise InputError(f"{source} is an experiment, not a run; add --policy NAME, or train it first")
    if transcripts and policy is None:
        raise InputError("--transcripts needs a text env and --policy")
    # A policy's own prints must not spoil the JSON.
    with plain_console(stderr=True).status("Evaluating"), contextlib.redirect_stdout(sys.stderr):
        if policy is None:
            summary = evaluate(source, episodes=episodes, overrides=overrides)
        else:
            summary = baseline(
                source, policy, episodes=episodes, overrides=overrides, transcripts=transcripts
            )
    if as_json:
        print(to_json(summary))
    else:
        print_evaluation(plain_console(), summary)


@app.command()
def record(
    source: Annotated[
        str, typer.Argument(help="A run, a dataset to convert, or with --policy a preset or env id.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the dataset.")],
    policy: Annotated[
        str | None, typer.Option(help="A baseline, or several with commas to mix them.")
    ] = None,
    episodes: Annotated[int | None, typer.Option(help="By default 1,000, or all of a dataset.")] = None,
    seed: int = 0,
    agent: Annotated[
        str | None, typer.Option(help="In a duel, the side to record; by default the buyer.")
    ] = None,
    format_: Annotated[str, typer.Option("--format", help="rllib or minari.")] = "rllib",
    assignments: Assignments = None,
) -> None:
    """Record episodes for Replay-v0 and RLlib's offline input, or convert a dataset."""
    from rllib_envs.experiments.recording import record

    overrides = parse_assignments(assignments or [])
    count = record(
        source,
        out,
        policy=policy,
        episodes=episodes,
        seed=seed,
        agent=agent,
        format=format_.lower(),
        overrides=overrides,
    )
    print(f"Wrote {count:,} episodes to {printable(out)}")


@app.command()
def play(
    env: Annotated[str, typer.Argument(metavar="ID", help="A negotiation or WebShop env.")],
    role: Annotated[str, typer.Option("--as", help="buyer or supplier.")] = "buyer",
    against: Annotated[Path | None, typer.Option(help="A run or checkpoint; by default, the script.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Replay the same episode.")] = None,
    assignments: Assignments = None,
) -> None:
    """Negotiate or shop at the terminal, and see your score."""
    from rllib_envs.experiments.play import negotiate, shop

    env_config = {
        key.removeprefix("env_config."): value for key, value in parse_assignments(assignments or []).items()
    }
    group = registry.entry_of(env).group
    if group == "webshop":
        shop(seed, env_config)
    elif group == "negotiation":
        negotiate(env, role, against, seed, env_config)
    else:
        raise InputError(f"{env} cannot be played by hand; try NegotiationText-v0 or WebShopText-v0")


bench = typer.Typer(help="Measure speed; by default, of training.")
app.add_typer(bench, name="bench")
Rounds = Annotated[int, typer.Option(min=1, help="Times to measure each side, in turn.")]


@bench.callback(invoke_without_command=True)
def bench_training(
    context: typer.Context,
    rounds: Rounds = 7,
    scale: Annotated[bool, typer.Option(help="Also run ten times the envs and the batch.")] = True,
) -> None:
    if context.invoked_subcommand is None:
        from rllib_envs.experiments.bench.speed import run_benchmark

        run_benchmark(plain_console(), rounds, scale)


@bench.command("sandbox")
def bench_sandbox(rounds: Rounds = 7) -> None:
    """The cost of a confined step, and memory over 10,000 of them."""
    from rllib_envs.experiments.bench.sandbox import run_benchmark

    run_benchmark(plain_console(), rounds)


@bench.command("replay")
def bench_replay() -> None:
    """Replay's steps per second, and the cost of loading a shard."""
    from rllib_envs.experiments.bench.replay import run_benchmark

    run_benchmark(plain_console())


@bench.command("webshop")
def bench_webshop(
    data: Annotated[
        Path | None, typer.Option(help="The official files; by default the generated catalogue.")
    ] = None,
    products: Annotated[
        list[int] | None, typer.Option(min=1000, help="Also index this many generated products.")
    ] = None,
) -> None:
    """WebShop's steps per second, start-up and growth with the catalogue."""
    from rllib_envs.experiments.bench.webshop import run_benchmark

    run_benchmark(plain_console(), data, products or [])


def main() -> None:
    try:
        app()
    except (InputError, TrainingFailed) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
