"""TRL's `environment_factory`, in which a model sends each reply through a tool."""

import functools
from collections.abc import Callable, Mapping, Sequence

import datasets

from rllib_envs.text.groups import training_arguments
from rllib_envs.trainers.rollout import Rollout, dataset_rows

_HOW_TO_REPLY = "Give each reply to the tool `send`, until the episode is over."


class ToolEnv:
    """TRL offers every public method but `reset` to the model, with its docstring."""

    def __init__(self, env_id: str, env_kwargs: Mapping[str, object]) -> None:
        self.rollout = Rollout(env_id, env_kwargs)

    def reset(self, seed: int, **_: object) -> str:
        return f"{self.rollout.reset(seed)[0]}\n\n{_HOW_TO_REPLY}"

    def send(self, reply: str) -> str:
        """Play one turn, and see what follows.

        Args:
            reply: Your reply, in the form that was asked for.
        """
        return "The episode is over." if self.rollout.is_over else self.rollout.step(reply)[0]


def episode_return(
    environments: Sequence[ToolEnv], log_metric: Callable[[str, float], None], **_: object
) -> list[float]:
    for environment in environments:
        for name, value in environment.rollout.metrics().items():
            log_metric(f"outcome/{name}", value)
    return [environment.rollout.total for environment in environments]


def trainer_arguments(
    env_id: str, env_kwargs: Mapping[str, object] | None, episodes: int
) -> dict[str, object]:
    return {
        "environment_factory": functools.partial(ToolEnv, env_id, training_arguments(env_id, env_kwargs)),
        "train_dataset": datasets.Dataset.from_list(dataset_rows(env_id, episodes)),
        "reward_funcs": [episode_return],
    }
