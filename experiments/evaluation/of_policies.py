"""Evaluating a policy that was not trained here: a baseline, a function or a language model."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
from rich import progress

from rllib_envs import registry
from rllib_envs.experiments.evaluation.evaluator import evaluator_for
from rllib_envs.experiments.evaluation.language_models import ModelSettings, language_model
from rllib_envs.experiments.evaluation.of_runs import summary_of
from rllib_envs.experiments.evaluation.printing import plain_console
from rllib_envs.experiments.evaluation.text_evaluator import Account, TextEvaluator, TextPlayer
from rllib_envs.experiments.runs.store import EvaluationFailed, is_run, open_run
from rllib_envs.experiments.spec.experiment import (
    EVALUATED,
    Experiment,
    Overrides,
    Source,
    refuse_other_overrides,
)
from rllib_envs.experiments.spec.loading import load_experiment
from rllib_envs.text.turns import Turn, replies_of
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import import_named


def baseline(
    experiment: Source,
    policy: str,
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    transcripts: Source | None = None,
    supplier: str | None = None,
    quiet: bool = True,
    **model_settings: Any,
) -> dict[str, Any]:
    """One policy on the episodes that `evaluate` uses. `experiment` is a preset, env id, TOML file or run.

    For a text env, `policy` can also be `module:function`, `hf:MODEL` or `openai:MODEL@URL`, and `supplier`
    another for the duel's other side. `transcripts` is a JSON lines file, which a repeated call goes on from.
    """
    refuse_other_overrides(overrides, EVALUATED, "an evaluation")
    loaded = (
        open_run(experiment).experiment.live()
        if is_run(experiment)
        else load_experiment(experiment, overrides)
    )
    settings = ModelSettings.parse(model_settings, "eval")
    is_text = _is_text(loaded.overridden(overrides))
    settings.refuse_idle([policy, supplier or policy] if is_text else [])
    if not is_text:
        if transcripts or supplier or ":" in policy:
            raise InputError(
                f"transcripts, functions and models are for text envs, and {loaded.env} is numeric"
            )
        numeric = evaluator_for(loaded, episodes, overrides)
        return summary_of(numeric, [({"seed": None, "policy": policy}, numeric.play_baseline(policy))], {})

    evaluator = TextEvaluator(loaded, episodes, overrides)
    if supplier and not evaluator.entry.multi_agent:
        raise InputError(f"only the duel has a supplier to choose, and {evaluator.entry.id} has one agent")
    players = {
        name: _player(evaluator, name, settings) for name in dict.fromkeys([policy, supplier or policy])
    }
    player = _by_side(players[policy], players[supplier]) if supplier else players[policy]
    label = f"{policy} against {supplier}" if supplier else policy
    about = {"policy": label, "max_tokens": settings.max_tokens, "temperature": settings.temperature}
    with _showing(evaluator.episodes, quiet) as show:
        log = None if transcripts is None else Path(transcripts).expanduser()
        account = evaluator.play(player, about, log, settings.batch, show)
    if not account.outcomes:
        raise EvaluationFailed(
            f"no episode could be scored; calls failed with: {', '.join(account.failures)}"
        )
    rivals = {
        name: evaluator.play_baseline(name, sorted(account.outcomes))
        for name in evaluator.baselines
        if ":" in label
    }
    row = {"seed": None, "policy": label, "usage": account.usage()}
    summary = summary_of(evaluator, [(row, account.played())], rivals)
    summary["unscored_episodes"] += evaluator.episodes - len(account.outcomes)
    return summary


def _is_text(experiment: Experiment) -> bool:
    if not experiment.is_foreign or not registry.find_entry(experiment.env):
        return experiment.entry.is_text
    with contextlib.closing(TextEvaluator(experiment, 1, None).make_env()) as env:
        return isinstance(env.action_space, gym.spaces.Text)


def _player(evaluator: TextEvaluator, name: str, settings: ModelSettings) -> TextPlayer:
    if ":" not in name:
        if name.lower() not in evaluator.baselines:
            forms = "a policy can also be hf:MODEL, openai:MODEL@URL or module:function"
            raise InputError(f"{unknown('policy', name, evaluator.baselines)} ({forms})")
        return evaluator.script(name)
    policy = language_model(name, settings) or import_named(name, os.getcwd())
    if not callable(policy):
        raise InputError(f"the policy {name!r} is not a function")
    return lambda _, turns: replies_of(policy, turns)


def _by_side(buyer: TextPlayer, supplier: TextPlayer) -> TextPlayer:
    def play(envs: list[Any], turns: list[Turn]) -> list[Any]:
        replies: dict[int, Any] = {}
        for agent, player in (("buyer", buyer), ("supplier", supplier)):
            own = [index for index, turn in enumerate(turns) if turn.agent == agent]
            replies |= zip(own, player([envs[i] for i in own], [turns[i] for i in own]), strict=True)
        return [replies[index] for index in range(len(turns))]

    return play


@contextlib.contextmanager
def _showing(episodes: int, quiet: bool) -> Iterator[Callable[[Account], None]]:
    console = plain_console(stderr=True, quiet=quiet)
    columns = progress.BarColumn(), progress.TimeElapsedColumn(), progress.TextColumn("{task.description}")
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, printed = bar.add_task("", total=episodes), [0.0]

        def show(account: Account) -> None:
            usage, failures = account.usage(), account.failures.total()
            line = f"{len(account.outcomes)} of {episodes} episodes, {sum(account.tokens):,} tokens"
            if account.replies:  # counted as each episode ends
                line += f", {usage['invalid_reply_rate']:.0%} invalid replies"
            if failures:
                line += f", {failures} failed calls"
            bar.update(task, completed=len(account.outcomes), description=line)
            elapsed = bar.tasks[0].elapsed or 0.0
            if not console.is_terminal and elapsed > printed[-1] + 10:
                printed.append(elapsed)
                console.print(line)

        yield show
