"""Any single-agent text env in other people's trainers. A trainer is imported only when its function is called."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from rllib_envs.trainers.rollout import ROWS, dataset_rows

if TYPE_CHECKING:
    import gymnasium as gym

__all__ = ["dataset_rows", "for_gem", "for_skyrl", "for_trl", "from_gem"]


def for_trl(
    env_id: str, env_kwargs: Mapping[str, object] | None = None, *, episodes: int = ROWS
) -> dict[str, object]:
    """The `environment_factory`, `train_dataset` and `reward_funcs` of TRL's `GRPOTrainer`, as keywords.

    Args:
        env_id: A single-agent text env of any installed task.
        env_kwargs: The env's arguments.
        episodes: The dataset's rows. Each is a seed, so that a group of completions shares one episode.
    """
    from rllib_envs.trainers import trl

    return trl.trainer_arguments(env_id, env_kwargs, episodes)


def for_skyrl(env_id: str, env_kwargs: Mapping[str, object] | None = None, *, name: str | None = None) -> str:
    """Register an env with `skyrl_gym`, and return the name for a dataset's `env_class`.

    Args:
        env_id: A single-agent text env of any installed task.
        env_kwargs: The env's arguments.
        name: By default, the id. Give another to register it twice, as with another `split`.
    """
    from rllib_envs.trainers import skyrl

    return skyrl.register(name or env_id, env_id, env_kwargs)


def for_gem(env_id: str) -> str:
    """Register an env with GEM, and return its id. `gem.make` and `gem.make_vec` then take its arguments.

    Args:
        env_id: A single-agent text env of any installed task.
    """
    from rllib_envs.trainers import gem

    return gem.register(env_id)


def from_gem(env_id: str, **arguments: object) -> "gym.Env[str, str]":
    """One of GEM's envs as a Gymnasium env with text spaces, which `train` and `eval` take.

    Args:
        env_id: Its id in GEM, such as `game:GuessTheNumber-v0-easy`.
        **arguments: More arguments for `gem.make`.
    """
    from rllib_envs.trainers import gem

    return gem.AsGymnasium(env_id, arguments)
