"""One of a policy's episodes, as text."""

from collections.abc import Iterator

from rllib_envs.adapters.episodes import KEPT_NUMERIC_STEPS
from rllib_envs.core.outcomes import outcome_text
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.of_policies import experiment_of
from rllib_envs.experiments.evaluation.policies import seated
from rllib_envs.experiments.runs.store import holds_checkpoints, is_run
from rllib_envs.experiments.spec.experiment import Overrides
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.storage import local


def episode_lines(
    source: str, policy: str | None, opponent: str | None, number: int, overrides: Overrides
) -> Iterator[str]:
    """The episode with this number in an evaluation."""
    path = local(source)
    is_trained = path.is_dir() and holds_checkpoints(path)
    if policy is None and not is_trained:
        raise InputError(f"{source} holds no checkpoint; add --policy NAME")
    if is_trained and not is_run(source):
        from rllib_envs.experiments.evaluation.trained import Checkpoint  # which needs Ray and torch

        experiment = experiment_of(Checkpoint(source).env_experiment(), overrides)
    else:
        experiment = experiment_of(source, overrides)
    evaluator = Evaluator(experiment, overrides=overrides)
    told = evaluator.transcripts(seated(policy or path, opponent, evaluator), [number])[number]
    for count, step in enumerate(told["steps"], 1):
        paid = step["reward"] if isinstance(step["reward"], dict) else {"": step["reward"]}
        rewards = ", ".join(f"{agent} {reward:.4g}".strip() for agent, reward in paid.items() if reward)
        yield f"{count}. {step['observation']}"
        yield f"   {step['agent'] or 'action'}: {step['reply']}" + (
            f"  (reward: {rewards})" if rewards else ""
        )
        if step.get("refused"):
            yield f"   refused: {step['refused']}"
    if len(told["steps"]) == KEPT_NUMERIC_STEPS and not evaluator.is_text:
        yield "Any later steps are left out."
    values = {"return": told["return"]} | {name: v for name, v in told["outcome"].items() if v is not None}
    yield told["ending"]
    yield outcome_text(values)
