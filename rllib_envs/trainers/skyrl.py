"""SkyRL's `BaseTextEnv`."""

from collections.abc import Mapping
from typing import Any

from skyrl_gym.envs import registration
from skyrl_gym.envs.base_text_env import BaseTextEnv

from rllib_envs.text.chat import Message
from rllib_envs.text.groups import training_arguments
from rllib_envs.trainers.rollout import Rollout
from rllib_envs.utils.errors import InputError


class SkyRLEnv(BaseTextEnv):
    """SkyRL builds one for each rollout, with the dataset's row as `extras`."""

    def __init__(
        self,
        env_id: str,
        env_kwargs: Mapping[str, object],
        env_config: Mapping[str, object] | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not extras or extras.get("seed") is None:
            raise InputError(
                "each row needs a seed, so that a group shares one episode; dataset_rows gives such rows"
            )
        self._seed, self._rollout = extras["seed"], Rollout(env_id, {**env_kwargs, **(env_config or {})})

    def init(self, prompt: list[Message]) -> tuple[list[Message], dict[str, Any]]:
        observation, info = self._rollout.reset(self._seed)
        return [*(message for message in prompt if message["content"]), _from_user(observation)], info

    def step(self, action: str) -> dict[str, object]:
        observation, reward, *_, info = self._rollout.step(action)
        done = self._rollout.is_over
        observations = [] if done else [_from_user(observation)]
        return {"observations": observations, "reward": reward, "done": done, "metadata": info}

    def get_metrics(self) -> dict[str, float]:
        return self._rollout.metrics()

    def close(self) -> None:
        self._rollout.env.close()


def _from_user(text: str) -> Message:
    return {"role": "user", "content": text}


def register(name: str, env_id: str, env_kwargs: Mapping[str, object] | None) -> str:
    arguments = {"env_id": env_id, "env_kwargs": training_arguments(env_id, env_kwargs)}
    if getattr(registration.registry.get(name), "kwargs", None) != arguments:
        registration.register(name, SkyRLEnv, arguments)
    return name
