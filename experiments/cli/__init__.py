"""The `rllib-envs` command. Commands import what they need, so that `--help` stays quick."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from rllib_envs import registry
from rllib_envs.experiments.bench.commands import bench
from rllib_envs.experiments.evaluation.printing import (
    plain_console,
    print_cross_play,
    print_evaluation,
    print_exploitability,
)
from rllib_envs.experiments.runs.store import EvaluationFailed, TrainingFailed, as_paths
from rllib_envs.experiments.spec.loading import PRESETS, parse_assignments
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.files import read_toml, to_json
from rllib_envs.utils.terminal import printable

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
Address = Annotated[str | None, typer.Option(help="An existing Ray cluster: HOST:PORT of its head, or auto.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
def demo(out: Out = None) -> None:
    """Train a buyer, then a compressor, in about two minutes."""
    from rllib_envs.experiments.cli.demo import demo

    print(f"\nOpen {printable(demo(out))} to see both.")


@app.command("list")
def list_(
    preset: Annotated[
        str | None, typer.Argument(help="Print this preset, or an env's, to start a file from.")
    ] = None,
) -> None:
    """List the envs, their baselines and the presets."""
    if preset is not None:
        if entry := registry.find_entry(preset):
            if not entry.default_preset:
                raise InputError(
                    f"{entry.id} is an env that has no preset; `rllib-envs list` shows those that do"
                )
            preset = entry.default_preset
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
    experiment: Annotated[str, typer.Argument(help="A preset, a TOML file or an env.")],
    out: Out = None,
    seed: Annotated[int | None, typer.Option(help="Train this seed; by default the file's, or 0.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Train this many seeds, from 0.")] = None,
    steps: Annotated[int | None, typer.Option(help="Env steps per trial; schedules stretch to fit.")] = None,
    assignments: Assignments = None,
    address: Address = None,
) -> None:
    """Train through Tune, compare with the baselines, and write a report."""
    if seed is not None and seeds is not None:
        raise InputError("give --seed or --seeds, not both")
    from rllib_envs.experiments.training.running import train

    chosen, overrides = seeds if seed is None else [seed], parse_assignments(assignments or [])
    train(experiment, out, seeds=chosen, steps=steps, overrides=overrides, address=address)


@app.command()
def resume(run: Annotated[Path, typer.Argument(help="A run folder.")], address: Address = None) -> None:
    """Carry on a run that was stopped or killed, or whose trials failed."""
    from rllib_envs.experiments.training.running import resume

    resume(run, address=address)


def _model_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Language models")


@app.command("eval")
def eval_(
    source: Annotated[
        str, typer.Argument(help="A run folder; with --policy, also a preset, env id or TOML file.")
    ],
    policy: Annotated[
        str | None,
        typer.Option(help="A baseline, or for a text env module:function, hf:MODEL or openai:MODEL@URL."),
    ] = None,
    supplier: Annotated[str | None, typer.Option(help="In the text duel, the other side's policy.")] = None,
    episodes: Annotated[
        int | None, typer.Option(help="Fresh episodes; by default 20,000; WebShop 4,000; text 100.")
    ] = None,
    transcripts: Annotated[
        Path | None, typer.Option(help="Save text episodes to this JSON lines file, or go on from it.")
    ] = None,
    assignments: Assignments = None,
    as_json: Json = False,
    batch: Annotated[int | None, _model_option("Calls in progress at once; by default 16.")] = None,
    max_tokens: Annotated[int | None, _model_option("The longest reply; by default 512.")] = None,
    temperature: Annotated[float | None, _model_option("By default 0, which is greedy.")] = None,
    timeout: Annotated[float | None, _model_option("Seconds for each try; by default 120.")] = None,
    retries: Annotated[int | None, _model_option("Further tries of a failed call; by default 4.")] = None,
) -> None:
    """Evaluate a run's best checkpoints, a baseline or a language model. This starts no Ray."""
    from rllib_envs.experiments.evaluation.of_policies import baseline
    from rllib_envs.experiments.evaluation.of_runs import evaluate

    shared: dict[str, Any] = {"episodes": episodes, "overrides": parse_assignments(assignments or [])}
    options: dict[str, Any] = {
        "supplier": supplier,
        "transcripts": transcripts,
        "batch": batch,
        "max_tokens": max_tokens,
    }
    options |= {"temperature": temperature, "timeout": timeout, "retries": retries}
    given = {name: value for name, value in options.items() if value is not None}
    is_experiment = not Path(source).is_dir() and (
        source in {*PRESETS, *registry.ENV_IDS} or Path(source).is_file()
    )
    if policy is None and is_experiment:
        raise InputError(f"{source} is an experiment, not a run; add --policy NAME, or train it first")
    if policy is None and given:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} needs a text env and --policy")
    with contextlib.redirect_stdout(sys.stderr):  # a policy's own prints must not spoil the JSON
        if policy is None:
            with plain_console(stderr=True).status("Evaluating"):
                summary = evaluate(source, **shared)
        else:
            summary = baseline(source, policy, quiet=False, **shared, **given)
    print(to_json(summary)) if as_json else print_evaluation(plain_console(), summary)
    if unscored := summary.get("unscored_episodes"):
        failures = summary["trials"][0].get("usage", {}).get("failed_calls")
        if not failures:
            raise EvaluationFailed(f"{unscored} episodes are left out, because the env failed during them")
        causes = "; ".join(f"{count} x {cause}" for cause, count in failures.items())
        fix = (
            "Run this again to play them." if transcripts else "With --transcripts, a rerun plays only those."
        )
        raise EvaluationFailed(f"{unscored} episodes are left out, because calls failed: {causes}. {fix}")


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(help="Runs, Tune experiments or files of transcripts.")],
    out: Annotated[Path | None, typer.Option(help="The HTML file; by default report.html.")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Serve it on loopback, and follow training.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --watch; by default a free one.")] = 0,
) -> None:
    """Write a dashboard: one HTML file that works offline."""
    from rllib_envs.experiments.dashboard import report
    from rllib_envs.experiments.dashboard.watch import Watcher

    if port and not watch:
        raise InputError("--port has no effect without --watch")
    if out or not watch:
        print(f"Report: {printable(report(runs, out))}")
    if watch:
        with Watcher(as_paths(runs), port) as server, contextlib.suppress(KeyboardInterrupt):
            print(f"Watching at http://127.0.0.1:{server.server_port}/ until Ctrl-C", flush=True)
            server.serve_forever()


@app.command("cross-play")
def cross_play(
    runs: Annotated[list[Path], typer.Argument(help="Runs on the duel, all on one scenario.")],
    episodes: Annotated[int, typer.Option(help="In each cell.")] = 5000,
    exploit: Annotated[
        int | None, typer.Option(metavar="STEPS", help="Also train best responses, for this many steps each.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Play every buyer against every supplier, and bound how far each pair can be exploited."""
    from rllib_envs.experiments.evaluation import cross_playing

    console = plain_console(stderr=True)
    with console.status("Playing every pair"):
        record = cross_playing.cross_play(runs, episodes=episodes)
    if exploit is not None:
        record["exploitability"] = {
            str(run): cross_playing.exploitability(
                run, steps=exploit, on_progress=lambda line: console.print(printable(line))
            )
            for run in runs
        }
    if as_json:
        return print(to_json(record))
    print_cross_play(plain_console(), record)
    for bounds in record.get("exploitability", {}).values():
        print_exploitability(plain_console(), bounds)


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
    from rllib_envs.experiments.evaluation.recording import record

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
    from rllib_envs.experiments.evaluation.playing import negotiate, shop

    env_config, group = _env_config(assignments), registry.entry_of(env).group
    if group == "webshop":
        if against or role.lower() != "buyer":
            raise InputError("a shopper has no other side, so --against and --as have no effect")
        shop(seed, env_config)
    elif group == "negotiation":
        negotiate(env, role, against, seed, env_config)
    else:
        raise InputError(f"{env} cannot be played by hand; try NegotiationText-v0 or WebShopText-v0")


@app.command()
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


app.add_typer(bench, name="bench")


def main() -> None:
    try:
        app()
    except (InputError, TrainingFailed, EvaluationFailed) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
