"""Playing trained policies and baselines on the same fresh episodes, without Ray."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rllib_envs import registry
from rllib_envs.compiled import Array
from rllib_envs.experiments.experiment import Experiment, Overrides, Source, load_experiment
from rllib_envs.experiments.intervals import mean_interval, rate_interval
from rllib_envs.experiments.runs import RUN_FILE, Run, best_checkpoint, open_run
from rllib_envs.experiments.text_play import function_player, play_texts
from rllib_envs.faces import spaces_of
from rllib_envs.game import Game, Player, play_once
from rllib_envs.outcomes import Tally
from rllib_envs.streams import derive_seed
from rllib_envs.validation import InputError, unknown

EPISODES, TEXT_EPISODES = 20_000, 100
MAX_EPISODES = 10_000_000
_BATCH = 4000
_FIRST_SEED = derive_seed("final evaluation")

Played = dict[str, Array]


def evaluate(
    run: Source, *, episodes: int | None = None, overrides: Overrides | None = None
) -> dict[str, Any]:
    """Each seed's best checkpoint, greedy, beside the baselines. Tasks with splits use `test`."""
    opened = open_run(run)
    if opened.experiment.algorithm != "PPO":
        return _evaluate_clones(opened, episodes, overrides)
    return _evaluate_in(_Arena(opened.experiment, episodes, overrides), opened, overrides)


def _evaluate_clones(run: Run, episodes: int | None, overrides: Overrides | None) -> dict[str, Any]:
    """On the dataset's held-out episodes, and in the live env if there is one."""
    from rllib_envs.experiments import cloning, policies

    experiment = run.experiment.overridden(overrides)
    checkpoints = {seed: best_checkpoint(run.path, seed) for seed in run.seeds}
    split = str((overrides or {}).get("env_config.split", "test"))
    held_out = [figures_of(cloning.on_held_out(experiment, path, split)) for path in checkpoints.values()]
    if experiment.live() is not experiment:
        summary = _evaluate_in(_Arena(experiment.live(), episodes, None), run, None)
    else:
        rows = [
            {"seed": seed, "checkpoint": str(path), "metrics": {}, "intervals": {}}
            for seed, path in checkpoints.items()
        ]
        for row, path in zip(rows, checkpoints.values() if experiment.live_env else (), strict=False):
            count = episodes or TEXT_EPISODES
            row |= figures_of(
                cloning.in_gymnasium(experiment, policies.load_policy(path), count, _FIRST_SEED)
            )
        summary = {
            "version": 1,
            "env": experiment.live_env or experiment.env,
            "env_config": {},
            "bound": None,
        }
        summary |= {"trials": rows, "baselines": {}, "shown": ["episode_return"] * bool(experiment.live_env)}
        summary["episodes"] = (episodes or TEXT_EPISODES) if experiment.live_env else 0
    for row, figures in zip(summary["trials"], held_out, strict=True):
        row["held_out_episodes"] = figures["metrics"]["episodes"]
        row |= {part: figures[part] | row[part] for part in figures}
    summary["shown"] += [
        name for name in ("action_agreement", "action_error") if f"{name}_mean" in held_out[0]["metrics"]
    ]
    headline = f"{summary['shown'][0]}_mean"
    return summary | {
        "algorithm": experiment.algorithm,
        "headline": headline,
        "over_seeds": _over_seeds(summary["trials"]),
    }


def _evaluate_in(arena: "_Arena", opened: Run, overrides: Overrides | None) -> dict[str, Any]:
    same_data = opened.experiment.algorithm == "PPO" and not any(
        key.lower().startswith("env_config") for key in overrides or {}
    )
    if same_data and arena.game(1).fingerprint() != opened.fingerprint:
        logging.getLogger("rllib_envs").warning(
            "rllib-envs: the data has changed since this run, so its test split may hold files it trained on."
        )
    checkpoints = {seed: best_checkpoint(opened.path, seed) for seed in opened.seeds}
    trials = [
        ({"seed": seed, "checkpoint": str(path)}, arena.play(trained_player(path, arena.game(1))))
        for seed, path in checkpoints.items()
    ]
    return arena.summary(trials, {name: arena.play_baseline(name) for name in arena.baselines})


def baseline(
    experiment: Source,
    policy: str,
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    transcripts: Source | None = None,
) -> dict[str, Any]:
    """One policy on the episodes that `evaluate` uses. `experiment` is a preset, env id, TOML file or run.

    For a text env, `policy` can also be `module:function`, and `transcripts` a new JSON lines file.
    """
    is_run = Path(experiment, RUN_FILE).is_file()
    arena = _Arena(
        open_run(experiment).experiment if is_run else load_experiment(experiment), episodes, overrides
    )
    if arena.entry.is_text:
        played = arena.play_text(policy, transcripts)
    elif transcripts or ":" in policy:
        raise InputError(
            f"transcripts and module:function policies are for text envs, and {arena.entry.id} is numeric"
        )
    else:
        played = arena.play_baseline(policy)
    return arena.summary([({"seed": None, "policy": policy}, played)], {})


def require_spaces(policy: Any, game: Game) -> None:
    seen, acted = spaces_of(game)
    if (policy.observation_space.shape, policy.action_space) != (seen.shape, acted):
        raise InputError(
            f"the policy was trained on other spaces than this env's ({policy.action_space}, not {acted}); "
            "set env_config to match, or train with shared_spaces=true to move between tasks"
        )


def trained_player(checkpoint: Path, game: Game) -> Player:
    from rllib_envs.experiments.policies import load_policy  # baselines need neither Ray nor torch

    policies = [
        load_policy(checkpoint, agent=agent if len(game.agents) > 1 else None) for agent in game.agents
    ]
    for policy in policies:
        require_spaces(policy, game)

    def play(played: Game) -> Array:
        actions = np.zeros((played.size, len(played.choices)), np.int64)
        for agent, policy in enumerate(policies):
            rows = np.flatnonzero(played.slots["mover"] == agent)
            if len(rows):
                actions[rows] = policy(played.observations[rows]).reshape(len(rows), -1)
        return actions

    return play


class _Arena:
    def __init__(self, experiment: Experiment, episodes: int | None, overrides: Overrides | None) -> None:
        wanted = experiment.overridden(overrides)
        self.entry = wanted.entry
        if not self.entry.baselines:
            raise InputError(
                f"{self.entry.id} has no baselines; train replay-bc or replay-marwil, and evaluate that run"
            )
        # A run's own split is the training one, so only an override keeps evaluation off the test split.
        kept = wanted.env_config.keys() - {"split"}
        final = {
            f"env_config.{key}": value for key, value in self.entry.final_arguments.items() if key not in kept
        }
        self._experiment = wanted.overridden(final | dict(overrides or {}))
        self._episodes = (TEXT_EPISODES if self.entry.is_text else EPISODES) if episodes is None else episodes
        if not 1 <= self._episodes <= MAX_EPISODES:
            raise InputError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}")
        self.baselines: Mapping[str, Callable[[Any], Player]] = self.entry.load(self.entry.baselines)

    def game(self, size: int) -> Game:
        return self.entry.make_game(self._experiment.env_config, size)

    def play(self, player: Player) -> Played:
        batches = [
            play_once(self.game(min(_BATCH, self._episodes - start)), player, _FIRST_SEED + start)
            for start in range(0, self._episodes, _BATCH)
        ]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def play_baseline(self, name: str) -> Played:
        return self.play(self._baseline(name)(self.game(1)))

    def play_text(self, policy: str, transcripts: Source | None) -> Played:
        env_id, env_config = self.entry.id, self._experiment.env_config
        env = registry.make(env_id, **env_config)
        script = None if ":" in policy else self._baseline(policy)(env)
        player = (
            function_player(policy) if script is None else lambda envs, _: [script(each) for each in envs]
        )
        try:
            file = None if transcripts is None else Path(transcripts).open("x", encoding="utf-8")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot create {transcripts}: {error.strerror}") from None
        with file or contextlib.nullcontext():
            return play_texts(env_id, env_config, player, self._episodes, _FIRST_SEED, file)

    def _baseline(self, name: str) -> Callable[[Any], Player]:
        if name.lower() not in self.baselines:
            raise unknown("policy", name, self.baselines)
        return self.baselines[name.lower()]

    def summary(
        self, trials: list[tuple[dict[str, Any], Played]], baselines: dict[str, Played]
    ) -> dict[str, Any]:
        entry, first = self.entry, trials[0][1]
        headline = entry.headline
        rows = [
            about | figures_of(played) | {"differences": _differences(played, baselines, headline)}
            for about, played in trials
        ]
        bound = entry.ceiling or (
            float((first[headline] + first["regret"]).mean()) if "regret" in first else None
        )
        return {
            "version": 1,
            "env": entry.id,
            "env_config": self._experiment.env_config,
            "episodes": self._episodes,
            "headline": f"{headline}_mean",
            "shown": list(entry.shown),
            "bound": bound,
            "trials": rows,
            "over_seeds": _over_seeds(rows),
            "baselines": {name: figures_of(played) for name, played in baselines.items()},
        }


def figures_of(played: Played) -> dict[str, Any]:
    columns = {name: values for name, values in played.items() if name != "cluster"}
    tally = Tally()
    tally.add(columns, len(played["cluster"]))
    intervals = {}
    for name, values in columns.items():
        if values.dtype == np.bool_:
            intervals[f"{name}_rate"] = rate_interval(values, played["cluster"])
        elif values.dtype.kind == "f":
            intervals[f"{name}_mean"] = mean_interval(values, played["cluster"])
    return {"metrics": tally.figures(), "intervals": intervals}


def _differences(played: Played, baselines: dict[str, Played], headline: str) -> dict[str, Any]:
    gaps = {name: played[headline] - other[headline] for name, other in baselines.items()}
    return {
        n: {"mean": float(gap.mean()), "interval": mean_interval(gap, played["cluster"])}
        for n, gap in gaps.items()
    }


def _over_seeds(rows: list[dict[str, Any]]) -> dict[str, Any]:
    by_figure = {name: np.array([row["metrics"][name] for row in rows]) for name in rows[0]["intervals"]}
    return {
        "seeds": len(rows),
        "metrics": {name: float(values.mean()) for name, values in by_figure.items()},
        "intervals": {name: mean_interval(values) for name, values in by_figure.items()},
    }
