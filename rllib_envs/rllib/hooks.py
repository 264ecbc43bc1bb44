"""Our callback functions, as a config keeps them: by name, so that a checkpoint does not say where they live."""

import dataclasses
from pkgutil import resolve_name
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.utils import force_list

# Each function, with its module and the events that it is called on.
_HOOKS = {
    "separate_streams": ("compat.seeding", "on_environment_created"),
    "sync_after_restores": ("compat.restoring", "on_algorithm_init"),
    "start_from_weights": ("compat.restoring", "on_algorithm_init"),
    "share_filters": (
        "compat.filters",
        "on_algorithm_init",
        "on_env_runners_recreated",
        "on_evaluate_start",
        "on_train_result",
    ),
    "inherit": ("compat.restoring", "on_checkpoint_loaded"),
    "keep_training_state": ("compat.restoring", "on_algorithm_init"),
    "keep_wrapper_state": ("wrapper_state", "on_algorithm_init"),
    "freeze_wrappers": ("wrapper_state", "on_evaluate_start"),
    "refill_wrappers": ("wrapper_state", "on_env_runners_recreated"),
    "allow_reuse": ("compat.tune_trials", "on_algorithm_init"),
    "fall_back_for_subclasses": ("fast.runner", "on_algorithm_init", "on_env_runners_recreated"),
    "feed_from_arrays": ("transitions", "on_algorithm_init"),
}


@dataclasses.dataclass(frozen=True)
class Hook:
    name: str
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __call__(self, **given: Any) -> None:
        resolve_name(f"{__package__}.{_HOOKS[self.name][0]}:{self.name}")(**given, **self.arguments)


def add_hook(config: AlgorithmConfig, name: str, **arguments: Any) -> None:
    """Puts it before those that the config has."""
    hook = Hook(name, arguments)
    for event in _HOOKS[name][1:]:
        others = [each for each in force_list(getattr(config, f"callbacks_{event}")) if each != hook]
        config.callbacks(**{event: [hook, *others]})
