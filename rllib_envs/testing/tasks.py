"""Checking an installed task against what it declares."""

import contextlib
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from rllib_envs import registry
from rllib_envs.core.episodes import as_results
from rllib_envs.core.game import Game, random_player
from rllib_envs.core.lifecycle import MAX_EPISODE_STEPS
from rllib_envs.core.policy import GameScript
from rllib_envs.core.task import RETURN, EnvSpec
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.policies import Seating
from rllib_envs.experiments.evaluation.recording import record
from rllib_envs.experiments.evaluation.statistics import scores_of
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.testing.envs import checked_traces
from rllib_envs.testing.failures import as_assertion, assert_that
from rllib_envs.utils.errors import refuse_unknown
from rllib_envs.utils.imports import import_named

_BASELINE_EPISODES, _TEXT_BASELINE_EPISODES = 200, 3
_BATCH = 8
_ROUNDING = 1e-6


def check_task(name: str, arguments: Mapping[str, Any] | None = None, *, episodes: int = 100) -> None:
    """Check an installed task: all that its `Task` names loads, and each of its envs works with it.

    Each env passes `check_env`, has the outcomes that its metrics and roles name, and gives the same episodes
    in a batch as alone. Its baselines play and stay within the bound, and its charts and narration run.

    Args:
        name: The task's name, or one env's id.
        arguments: The arguments for its envs. By default, none.
        episodes: How many random episodes to play in each env.
    """

    with as_assertion(name):
        if not (spec := registry.find_spec(name)) and name not in registry.tasks():
            raise registry.unknown_name("task", name, [*registry.tasks(), *registry.specs()])
        task = registry.task_of(spec) if spec else registry.tasks()[name]
        for ref in filter(
            None, [task.callback, *task.sections.values(), *(c[1] for c in task.commands.values())]
        ):
            import_named(ref)
        for preset in task.preset_files():
            load_experiment(preset)
    for each in [spec] if spec else task.envs:
        with as_assertion(each.id), tempfile.TemporaryDirectory() as folder:
            assert_that(
                each.default_preset in (None, *task.preset_files()), f"it has no preset {each.default_preset}"
            )
            _check_spec(each, dict(arguments or _recorded(each, folder)), episodes)


def _recorded(spec: EnvSpec, folder: str) -> dict[str, Any]:
    if not spec.offline:
        return {}

    record(spec.offline.source, folder, policy=spec.offline.policy, episodes=50)
    return {"dataset_path": folder}


def _check_spec(spec: EnvSpec, arguments: dict[str, Any], episodes: int) -> None:
    spec.load_all()
    with contextlib.closing(registry.make(spec.id, **arguments)) as env:
        traces = checked_traces(env, episodes, MAX_EPISODE_STEPS)
    if spec.offline:  # its outcomes depend on the dataset, and it has no baselines
        return
    known = {RETURN, *(name for trace in traces for name in trace.outcome or ())}
    if spec.derive:
        player = GameScript(random_player(spec.make_game(arguments, 1))) if spec.game else None
        columns = as_results([trace.outcome for trace in traces]).typed_columns()
        known |= spec.load(spec.derive)(spec.parse(arguments), columns, player).keys()
    refuse_unknown(
        "outcome", filter(None, [*spec.given(arguments).shown, *spec.roles.values(), spec.won]), known
    )
    if spec.game:
        _check_fields(spec.make_game(arguments, 1))
        _check_batch(spec, arguments)
    _check_baselines(spec, arguments)


def _check_fields(game: Game) -> None:
    for agent in range(len(game.agents)):
        seen, parts = (
            sum(field.size for field in game.observation_fields(agent)),
            len(game.action_fields(agent)),
        )
        assert_that(
            seen in (0, game.observations.shape[1]), f"its observation_fields describe {seen} numbers"
        )
        assert_that(parts in (0, len(game.choices)), f"its action_fields describe {parts} parts")


def _check_batch(spec: EnvSpec, arguments: dict[str, Any]) -> None:
    """For long enough that every slot goes on to its next episode."""
    batch, singles = spec.make_game(arguments, _BATCH), [spec.make_game(arguments, 1) for _ in range(_BATCH)]
    for seed, game in [(0, batch), *enumerate(singles)]:
        game.seed(seed)
        game.reset()
    player, endings = random_player(batch), np.zeros(_BATCH)
    for _ in range(MAX_EPISODE_STEPS):
        actions, was_done = player(batch), batch.slots["done"].copy()
        batch.step(actions)
        for slot, game in enumerate(singles):
            game.step(actions[slot : slot + 1])
            assert_that(
                np.allclose(game.observations[0], batch.observations[slot], atol=_ROUNDING)
                and np.allclose(game.rewards[0], batch.rewards[slot]),
                "an episode differs between a batch and a game of its own; draw every number with uniform",
            )
        assert_that(
            not batch.rewards[was_done].any(), "a slot that is done must start a new episode, with no reward"
        )
        assert_that(
            not batch.slots["done"][was_done].any(), "a slot that is done must start a new episode in step"
        )
        if ((endings := endings + batch.slots["done"]) > 1).all():
            return


def _check_baselines(spec: EnvSpec, arguments: dict[str, Any]) -> None:
    count = _BASELINE_EPISODES if spec.game else _TEXT_BASELINE_EPISODES
    envs = Plan(Experiment(env=spec.id, env_config=arguments)).final(count).envs
    evaluator, sign = Evaluator(Seating(envs)), envs.spec.metrics[0].sign
    for name, baseline in envs.baselines.items():
        with as_assertion(f"the baseline {name}"):
            if not (script := envs.scripts({name: baseline}).get(name)):
                continue
            results = evaluator.score(script)
            assert_that(not results.failures, "; ".join(results.failures))
            scores, bound = results.numbers(envs.spec.headline), envs.bound(results)
            # A derived metric may not be defined for these arguments.
            if bound is not None and not (spec.derive and np.isnan(scores).all()):
                score = np.nanmean(scores)
                assert_that(
                    sign * (score - bound) <= _ROUNDING,
                    f"its {envs.spec.headline} is {score}, beyond the bound",
                )
            for outcome, (low, high) in envs.ranges.items():
                values = results.numbers(outcome)
                is_outside = (values < low - _ROUNDING) | (values > high + _ROUNDING)
                assert_that(not is_outside.any(), f"{outcome} is outside its outcome_ranges, {low} to {high}")
        evaluator.details(script, {name: scores_of(results)["metrics"]}, is_strict=True)
