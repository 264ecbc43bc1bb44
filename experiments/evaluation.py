"""Evaluating runs and baselines."""

import logging
from pathlib import Path
from typing import Any

from rllib_envs.experiments.arena import FIRST_SEED, TEXT_EPISODES, Arena, trained_player
from rllib_envs.experiments.experiment import Overrides, Source, load_experiment
from rllib_envs.experiments.runs import RUN_FILE, Run, best_checkpoint, open_run
from rllib_envs.experiments.summaries import Played, differences, figures_of, over_seeds
from rllib_envs.validation import InputError

_FORMAT = 1


def evaluate(
    run: Source, *, episodes: int | None = None, overrides: Overrides | None = None
) -> dict[str, Any]:
    """Each seed's best checkpoint, greedy, beside the baselines. Tasks with splits use `test`."""
    opened = open_run(run)
    checkpoints = {seed: best_checkpoint(opened.path, seed) for seed in opened.seeds}
    if opened.experiment.algorithm != "PPO":
        return _evaluate_clones(opened, checkpoints, episodes, overrides or {})
    arena = Arena(opened.experiment, episodes, overrides)
    _warn_if_changed(opened, arena.game(1).fingerprint(), overrides or {})
    return _beside_baselines(arena, checkpoints)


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
    arena = Arena(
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
    return _summary(arena, [({"seed": None, "policy": policy}, played)], {})


def _warn_if_changed(run: Run, fingerprint: str | None, overrides: Overrides) -> None:
    if fingerprint != run.fingerprint and not any(key.lower().startswith("env_config") for key in overrides):
        logging.getLogger("rllib_envs").warning(
            "rllib-envs: the data has changed since this run, so its test split may hold what it trained on."
        )


def _beside_baselines(arena: Arena, checkpoints: dict[int, Path]) -> dict[str, Any]:
    trials = [
        ({"seed": seed, "checkpoint": str(path)}, arena.play(trained_player(path, arena.game(1))))
        for seed, path in checkpoints.items()
    ]
    return _summary(arena, trials, {name: arena.play_baseline(name) for name in arena.baselines})


def _summary(
    arena: Arena, trials: list[tuple[dict[str, Any], Played]], baselines: dict[str, Played]
) -> dict[str, Any]:
    entry, first = arena.entry, trials[0][1]
    rows = [
        about | figures_of(played) | {"differences": differences(played, baselines, entry.headline)}
        for about, played in trials
    ]
    bound = float((first[entry.headline] + first["regret"]).mean()) if "regret" in first else None
    return {
        "version": _FORMAT,
        "env": entry.id,
        "env_config": arena.experiment.env_config,
        "episodes": arena.episodes,
        "headline": f"{entry.headline}_mean",
        "shown": list(entry.shown),
        "bound": entry.ceiling or bound,
        "trials": rows,
        "over_seeds": over_seeds(rows),
        "baselines": {name: figures_of(played) for name, played in baselines.items()},
    }


def _evaluate_clones(
    run: Run, checkpoints: dict[int, Path], episodes: int | None, overrides: Overrides
) -> dict[str, Any]:
    """On the dataset's held-out episodes, and in the live env if there is one."""
    from rllib_envs.experiments import cloning

    experiment = run.experiment.overridden(overrides)
    _warn_if_changed(run, cloning.fingerprint_of(experiment), overrides)
    if experiment.live() is not experiment:
        summary = _beside_baselines(Arena(experiment.live(), episodes, None), checkpoints)
    else:  # some other Gymnasium env, or none
        count = (episodes or TEXT_EPISODES) if experiment.live_env else 0
        summary = {"version": _FORMAT, "env": experiment.live_env or experiment.env, "env_config": {}}
        summary |= {
            "episodes": count,
            "shown": ["episode_return"] if count else [],
            "bound": None,
            "baselines": {},
        }
        summary["trials"] = [
            {"seed": seed, "checkpoint": str(path)}
            | (figures_of(cloning.in_gymnasium(experiment, path, count, FIRST_SEED)) if count else {})
            for seed, path in checkpoints.items()
        ]
    for row, path in zip(summary["trials"], checkpoints.values(), strict=True):
        held_out = figures_of(
            cloning.on_held_out(experiment, path, overrides.get("env_config.split", "test"))
        )
        row |= {part: figures | row.get(part, {}) for part, figures in held_out.items()}
        row["held_out_episodes"] = held_out["metrics"]["episodes"]
    summary["shown"] += [
        name for name in ("action_agreement", "action_error") if f"{name}_mean" in row["metrics"]
    ]
    summary |= {"headline": f"{summary['shown'][0]}_mean", "over_seeds": over_seeds(summary["trials"])}
    return summary | {"algorithm": experiment.algorithm}
