"""The private parts of Ray that this package relies on, so that a change is noticed before it does harm."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.tune.registry import ENV_CREATOR, _global_registry

from rllib_envs.utils.files import replace_file

_RUNNER_HOOKS = {
    "_sample": "num_timesteps num_episodes explore random_actions force_reset",
    "_try_env_reset": "seed options",
    "_try_env_step": "actions",
}
_HOOKS = {
    SingleAgentEnvRunner: _RUNNER_HOOKS | {"_log_episode_metrics": "length ret sec"},
    MultiAgentEnvRunner: _RUNNER_HOOKS
    | {"_log_episode_metrics": "length ret sec agents modules agent_steps"},
    PPOTorchLearner: {"_make_batch_if_necessary": "training_data", "_update": "batch"},
}


def changed_hook() -> str | None:
    """The name of a private method that is gone or takes other arguments."""
    for owner, hooks in _HOOKS.items():
        for name, expected in hooks.items():
            method = getattr(owner, name, None)
            if method is None or _parameters(method) != expected.split():
                return f"{owner.__name__}.{name}"
    return None


def tune_env_creator(name: str) -> Any:
    """What `register_env` has under this name, which RLlib prefers to a Gymnasium id."""
    return _global_registry.get(ENV_CREATOR, name) if _global_registry.contains(ENV_CREATOR, name) else None


def has_connectors(config: Mapping[str, Any]) -> bool:
    """Whether a config, as a mapping, adds any around its module."""
    return bool(config.get("_env_to_module_connector") or config.get("_module_to_env_connector"))


def write_in_trial(algorithm: Any, name: str, content: str) -> None:
    """Where an algorithm's results are kept. Under Tune, its `logdir` is scratch space."""
    storage = algorithm._storage
    if storage is None or storage.storage_filesystem.type_name == "local":
        folder = Path(storage.trial_fs_path if storage else algorithm.logdir or ".")
        folder.mkdir(parents=True, exist_ok=True)
        return replace_file(folder / name, content)
    with storage.storage_filesystem.open_output_stream(f"{storage.trial_fs_path}/{name}") as stream:
        stream.write(content.encode())


def _parameters(method: Callable[..., object]) -> list[str]:
    # Making an actor of a class adds a tracing parameter to its methods' signatures.
    return [name for name in inspect.signature(method).parameters if name not in ("self", "_ray_trace_ctx")]
