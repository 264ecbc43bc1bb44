"""`rllib-envs bench` and its subcommands."""

from pathlib import Path
from typing import Annotated

import typer

from rllib_envs.experiments.cli.options import Assignments, parse_assignments
from rllib_envs.experiments.console import plain_console

bench = typer.Typer(help="Measure learning, speed and endurance; by default, the speed of training.")
Rounds = Annotated[int, typer.Option(min=1, help="Times to measure each side, in turn.")]
Seeds = Annotated[int, typer.Option(min=2)]
Steps = Annotated[int, typer.Option(min=1, help="To train each seed for.")]


@bench.callback(invoke_without_command=True)
def bench_training(
    context: typer.Context,
    rounds: Rounds = 7,
    scale: Annotated[bool, typer.Option(help="Also run ten times the envs and the batch.")] = True,
) -> None:
    if context.invoked_subcommand is None:
        from rllib_envs.experiments.bench.speed import run_benchmark

        run_benchmark(plain_console(), rounds, scale)


@bench.command("configs")
def bench_configs(rounds: Rounds = 5) -> None:
    """Ordinary PPO configs on other people's envs, with and without the fast path."""
    from rllib_envs.experiments.bench.configs import run_benchmark

    run_benchmark(plain_console(), rounds)


@bench.command("hopper")
def bench_hopper(seeds: Seeds = 3, steps: Steps = 300_000) -> None:
    """PPO with normalize on Hopper, beside Stable-Baselines3 under the same settings."""
    from rllib_envs.experiments.bench.control import run_hopper

    run_hopper(plain_console(), seeds, steps)


@bench.command("critics")
def bench_critics(seeds: Seeds = 5, steps: Steps = 150_000) -> None:
    """A shared critic beside separate ones, on simple_spread."""
    from rllib_envs.experiments.bench.control import run_critics

    run_critics(plain_console(), seeds, steps)


@bench.command("peers")
def bench_peers(rounds: Rounds = 7) -> None:
    """PPO on CartPole and Pendulum, beside rejax, Stable-Baselines3 and stock RLlib."""
    from rllib_envs.experiments.bench.peers import run_benchmark

    run_benchmark(plain_console(), rounds)


@bench.command("startup")
def bench_startup(rounds: Rounds = 1) -> None:
    """The wait for a short run, the demo and a refusal, beside a bare start of RLlib."""
    from rllib_envs.experiments.bench.startup import run_benchmark

    run_benchmark(plain_console(), rounds)


@bench.command("runners")
def bench_runners() -> None:
    """PPO's steps per second with 0, 1 and 2 remote runners, and what an iteration costs."""
    from rllib_envs.experiments.bench.runners import run_benchmark

    run_benchmark(plain_console())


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


@bench.command("learning")
def bench_learning(
    presets: Annotated[
        list[str] | None, typer.Argument(help="By default, all but the language models'.")
    ] = None,
    out: Annotated[Path, typer.Option(help="A folder for the runs; what it holds is kept.")] = Path(
        "runs/results"
    ),
    seeds: Annotated[int, typer.Option(min=1)] = 5,
    data: Annotated[Path | None, typer.Option(help="WebShop's official files.")] = None,
) -> None:
    """Every preset beside its baselines and bound, over several seeds."""
    from rllib_envs.experiments.bench.learning import run_benchmark

    run_benchmark(plain_console(), out, seeds, presets or [], data)


@bench.command("suppliers")
def bench_suppliers(
    tasks: Annotated[
        list[str] | None,
        typer.Argument(help="Scenarios or presets; by default the example purchases and the league."),
    ] = None,
    out: Annotated[Path, typer.Option(help="A folder for the runs; what it holds is kept.")] = Path(
        "runs/suppliers"
    ),
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    talks: Annotated[int, typer.Option(min=1, help="In which advice is followed, for each figure.")] = 1000,
) -> None:
    """Buyers, their advice and their playbooks, against each family of suppliers."""
    from rllib_envs.experiments.bench.suppliers import run_benchmark

    run_benchmark(plain_console(), out, tasks or ["castings", "software", "negotiation-league"], seeds, talks)


@bench.command("lm")
def bench_lm(
    rounds: Annotated[int, typer.Option(min=1, help="Iterations on each side.")] = 1,
    data: Annotated[
        Path | None, typer.Option(help="WebShop's official files; by default the generated catalogue.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """GRPO's turns per CPU-second beside TRL's, and its memory on a long prompt."""
    from rllib_envs.experiments.bench.language import run_benchmark

    run_benchmark(plain_console(), rounds, data, parse_assignments(assignments or []))


@bench.command("soak")
def bench_soak(
    steps: Annotated[int, typer.Option(min=1, help="On the fast path.")] = 10_000_000,
    episodes: Annotated[int, typer.Option(min=1, help="Of each cheap text env.")] = 100_000,
) -> None:
    """Memory and descriptors over a long run."""
    from rllib_envs.experiments.bench.soak import run_benchmark

    run_benchmark(plain_console(), steps, episodes)


@bench.command("serve")
def bench_serve() -> None:
    """Steps per second and latency of serve, for 1 client and for 64."""
    from rllib_envs.experiments.bench.serving import run_benchmark

    run_benchmark(plain_console())


@bench.command("report")
def bench_report(run: Annotated[Path, typer.Argument(help="A finished run, to take results from.")]) -> None:
    """The time and size of a report on 50 trials of 1,000 iterations."""
    from rllib_envs.experiments.bench.dashboard import run_benchmark

    run_benchmark(plain_console(), run)
