"""Evaluating one policy of any kind beside the baselines."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich import progress

from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.evaluation.comparison import compared, contenders, summary_of
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.policies import Named, find_baseline, label_of, seated, settings_for
from rllib_envs.experiments.evaluation.printing import plain_console
from rllib_envs.experiments.evaluation.summaries import Row
from rllib_envs.experiments.evaluation.text_log import Account, play_logged
from rllib_envs.experiments.runs.store import is_run, open_run
from rllib_envs.experiments.spec.experiment import (
    EVALUATED,
    Experiment,
    Overrides,
    Source,
    refuse_other_overrides,
)
from rllib_envs.experiments.spec.loading import load_experiment
from rllib_envs.text.chat import Prompting
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.storage import is_uri


def experiment_of(source: Source | Experiment, overrides: Overrides | None) -> Experiment:
    """The one whose env is to be played."""
    refuse_other_overrides(overrides, EVALUATED, "an evaluation")
    if isinstance(source, Experiment):
        return source
    return open_run(source).experiment.live() if is_run(source) else load_experiment(source, overrides)


def evaluate_policy(
    experiment: Source | Experiment,
    policy: Named,
    *,
    episodes: int | None = None,
    overrides: Overrides | None = None,
    transcripts: Source | None = None,
    opponent: Named | None = None,
    against: Named | None = None,
    quiet: bool = True,
    **model_settings: Any,
) -> dict[str, Any]:
    """The summary that `evaluate` gives, for any one policy. `rllib_envs.experiments.baseline` is its public form."""
    loaded = experiment_of(experiment, overrides)
    if opponent is not None and (agents := EnvSetup(loaded.overridden(overrides)).experiment.agents):
        own = {"headline": loaded.headline or f"{agents[0]}_return"}  # and not what all are paid
        overrides = own | dict(overrides or {})
    evaluator, settings = Evaluator(loaded, episodes, overrides), ModelSettings.parse(model_settings, "eval")
    names = [label_of(name) for name in (policy, opponent) if name is not None]
    settings = settings_for(
        [*names, label_of(against or policy)] if evaluator.is_text else [], settings, loaded
    )
    if is_uri(transcripts):
        raise InputError(
            "transcripts are added to line by line, so they need a file on this machine, not a URI"
        )
    if transcripts and not evaluator.is_text:
        raise InputError(f"transcripts are for text envs, and {loaded.env} is numeric")
    player = seated(policy, opponent, evaluator, settings)
    rivals = None if against is None else contenders(against, opponent, evaluator, settings)
    row: Row = {"seed": None, "policy": " against ".join(names)}
    numbers = None
    if evaluator.is_text:
        about = {
            "policy": row["policy"],
            "max_tokens": settings.max_tokens,
            "temperature": settings.temperature,
        } | settings.model_dump(include={"constrain", *Prompting.model_fields}, exclude_defaults=True)
        with _showing(evaluator.episodes, quiet) as show:
            log = None if transcripts is None else Path(transcripts).expanduser()
            account = play_logged(evaluator, player, about, log, settings.batch, show)
        if not account.outcomes:
            raise EvaluationFailed(
                f"no episode could be scored; calls failed with: {', '.join(account.failures)}"
            )
        played, numbers, row["usage"] = (
            evaluator.derived(account.results()),
            sorted(account.outcomes),
            account.usage(),
        )
    else:
        played = evaluator.play(player)
    is_baseline = all(
        find_baseline(name, evaluator.baselines) for name in (policy, opponent) if name is not None
    )
    summary = summary_of(evaluator, [(row, played)], {} if is_baseline else evaluator.play_baselines(numbers))
    summary["unscored_episodes"] += evaluator.episodes - len(played)
    if against is not None and rivals:
        summary["against"] = compared(
            evaluator, [played], [evaluator.play(each, numbers) for each in rivals], against
        )
    return summary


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
