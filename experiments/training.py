"""Training an experiment through Tune."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from rich.console import Console
from rich.progress import track

from rllib_envs import registry
from rllib_envs.experiments import cloning
from rllib_envs.experiments.arena import require_spaces
from rllib_envs.experiments.configs import experiment_config
from rllib_envs.experiments.evaluation import evaluate
from rllib_envs.experiments.experiment import Experiment, Overrides, Source, load_experiment
from rllib_envs.experiments.policies import load_policy
from rllib_envs.experiments.progress import TrainingProgress
from rllib_envs.experiments.recording import record
from rllib_envs.experiments.runs import Run, TrainingFailed, open_run, to_json, trial_name, unused_folder
from rllib_envs.experiments.tables import plain_console, print_evaluation
from rllib_envs.game import Game
from rllib_envs.rllib.cluster import available_resources, local_ray
from rllib_envs.rllib.fallback import config_obstacle
from rllib_envs.rllib.noise import ray_output_to
from rllib_envs.terminal import printable
from rllib_envs.validation import InputError

LOG_FILE = "ray.log"
_ITERATIONS = 50  # Tune's bookkeeping costs as much as a small batch, so an iteration holds several
_ITERATIONS_PER_CHECKPOINT = 5
_MAX_SEEDS = 1000


def train(
    experiment: Source,
    out: Source | None = None,
    *,
    seeds: int | Iterable[int] = 1,
    steps: int | None = None,
    overrides: Overrides | None = None,
    quiet: bool = False,
) -> Path:
    """Train a preset or TOML file, evaluate it beside the baselines, and return the run's folder.

    `seeds` is how many, counting from 0, or the seeds themselves. A Ray that is already running is used.
    """
    loaded = load_experiment(experiment, dict(overrides or {}) | ({} if steps is None else {"steps": steps}))
    chosen_seeds = _checked_seeds(seeds)
    path = unused_folder(out, Path(experiment).stem)
    loaded = _with_starting_model(loaded)
    game = loaded.entry.make_game(loaded.env_config, 1) if loaded.algorithm == "PPO" else None
    console = plain_console()
    console.quiet = quiet
    if game is None:
        loaded = cloning.with_live_env(_with_dataset(loaded, path, console))
    config = _checked_config(loaded)
    run = Run(path, loaded, chosen_seeds, game.fingerprint() if game else cloning.fingerprint_of(loaded))
    run.create()

    console.print(f"Training {loaded.env} for {loaded.steps:,} steps into {printable(path)}")
    if game and config.env_runner_cls and (obstacle := config_obstacle(config)):
        console.print(f"Using stock RLlib, because {obstacle}.")
    if game:
        _prepare(game, console)
    progress = TrainingProgress(run, console)
    with (
        progress.showing(),
        _output_to(path / LOG_FILE),
        contextlib.nullcontext() if ray.is_initialized() else local_ray(),
    ):
        results = _fit(run, config, progress)
    _require_finished(run, results)

    with console.status("Evaluating beside the baselines"):
        summary = evaluate(path)
    (path / "evaluation.json").write_text(to_json(summary))
    print_evaluation(console, summary)
    return path


def _checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    chosen = list(range(min(seeds, _MAX_SEEDS + 1)) if isinstance(seeds, int) else dict.fromkeys(seeds))
    if not 1 <= len(chosen) <= _MAX_SEEDS or not all(0 <= seed < 2**31 for seed in chosen):
        raise InputError(f"give between 1 and {_MAX_SEEDS:,} seeds, each from 0 to {2**31 - 1:,}")
    return chosen


def _with_starting_model(experiment: Experiment) -> Experiment:
    if experiment.start_from is None:
        return experiment
    source = open_run(experiment.start_from).experiment
    if experiment.algorithm == "PPO":  # refuses other spaces now, and not in the trial
        game = experiment.entry.make_game(experiment.env_config, 1)
        require_spaces(load_policy(experiment.start_from, agent="buyer"), game)
    return experiment.model_copy(update={"model": source.model})


def _with_dataset(experiment: Experiment, path: Path, console: Console) -> Experiment:
    if experiment.entry.group != "replay":
        raise InputError(f"{experiment.algorithm} learns from a dataset, so env must be Replay-v0")
    if experiment.env_config.get("dataset_path"):
        return experiment
    source, policy, episodes = cloning.DEFAULT_SOURCE, cloning.DEFAULT_POLICY, cloning.DEFAULT_EPISODES
    console.print(f"No dataset_path is set, so recording {episodes:,} {policy} episodes of {source}")
    record(source, path / "dataset", policy=policy, episodes=episodes)
    return experiment.overridden({"env_config.dataset_path": path / "dataset"})


def _checked_config(experiment: Experiment) -> AlgorithmConfig:
    per_iteration = experiment.steps // _ITERATIONS
    if experiment.algorithm == "PPO":
        config = experiment_config(experiment).reporting(min_sample_timesteps_per_iteration=per_iteration)
    else:
        config = cloning.cloning_config(experiment).reporting(min_train_timesteps_per_iteration=per_iteration)
    try:
        with ray_output_to(None):  # validation announces which API stack it is on
            needed = config.algo_class.default_resource_request(config.to_dict()).required_resources
    except (ValueError, TypeError, AssertionError, ZeroDivisionError) as error:
        raise InputError(f"RLlib refuses these settings: {error}") from None
    available = available_resources()
    for resource, amount in needed.items():
        if amount > available.get(resource, 0):
            raise InputError(
                f"each trial needs {amount:g} {resource}(s) and Ray has {available.get(resource, 0):g}, "
                "so Tune would wait forever; lower env_runners.num_env_runners or the [learners] settings"
            )
    return config


def _prepare(game: Game, console: Console) -> None:
    count, steps = game.preparation()
    if count and not console.is_terminal:
        console.print("Measuring the corpus (kept for later runs)")
    hidden = not (count and console.is_terminal)
    for _ in track(
        steps, "Measuring the corpus", total=count, console=console, transient=True, disable=hidden
    ):
        pass


@contextlib.contextmanager
def _output_to(log: Path) -> Iterator[None]:
    with log.open("a", buffering=1) as file, ray_output_to(file):
        yield


def _fit(run: Run, config: AlgorithmConfig, progress: TrainingProgress) -> Any:
    registry.register()
    interval = run.experiment.evaluation.interval
    return tune.Tuner(
        run.experiment.algorithm,
        param_space=config.debugging(seed=tune.grid_search(run.seeds)),
        tune_config=tune.TuneConfig(metric="score", mode="max", trial_dirname_creator=_trial_folder),
        run_config=tune.RunConfig(
            name=run.path.name,
            storage_path=str(run.path.parent),
            stop={"num_env_steps_sampled_lifetime": run.experiment.steps},
            # On an evaluation, so that each checkpoint is ranked by its own score.
            checkpoint_config=tune.CheckpointConfig(
                checkpoint_frequency=interval * max(_ITERATIONS_PER_CHECKPOINT // interval, 1),
                checkpoint_at_end=True,
            ),
            callbacks=[progress],
            verbose=0,
        ),
    ).fit()


def _trial_folder(trial: Any) -> str:
    return trial_name(trial.config["seed"])


def _require_finished(run: Run, results: Any) -> None:
    if results.errors:
        cause = str(results.errors[0]).strip().splitlines()[-1]
        raise TrainingFailed(
            f"{len(results.errors)} of {len(results)} trials failed: {cause}\nSee {run.path / LOG_FILE}"
        )
    done = [
        r
        for r in results
        if (r.metrics or {}).get("num_env_steps_sampled_lifetime", 0) >= run.experiment.steps
    ]
    if len(done) < len(run.seeds):
        raise KeyboardInterrupt  # Tune catches Ctrl-C, saves its state and returns
