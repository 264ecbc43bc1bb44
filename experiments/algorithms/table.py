"""The algorithms that an experiment can name. Importing this loads neither Ray nor torch."""

import dataclasses
from typing import Any, Literal

from gymnasium import spaces

from rllib_envs.core.task import Ref
from rllib_envs.experiments.algorithms.hooks import import_hook
from rllib_envs.grpo.settings import Training
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.imports import import_named

_EVERY = ("lr", "grad_clip", "grad_clip_by", "train_batch_size", "train_batch_size_per_learner")
_ONLINE = (
    *_EVERY,
    "gamma",
    "num_epochs",
    "minibatch_size",
    "shuffle_batch_per_epoch",
    "vf_loss_coeff",
    "entropy_coeff",
)
_CLIPPED = ("clip_param", "use_kl_loss", "kl_coeff", "kl_target")
_V_TRACE = (*_ONLINE, "vtrace_clip_rho_threshold", "vtrace_clip_pg_rho_threshold", "broadcast_interval")
CIRCULAR = ("circular_buffer_num_batches", "circular_buffer_iterations_per_batch")
_FLAT_ACTIONS = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm:
    name: str
    config: Ref  # its `AlgorithmConfig` class
    training: tuple[str, ...]  # the arguments of its `training` that have an effect
    kind: Literal["online", "offline", "text"] = "online"
    action_spaces: tuple[type, ...] = (*_FLAT_ACTIONS, spaces.Dict, spaces.Tuple)
    # Whose presets give it its `model`. If that is another algorithm, the rest comes from defaults.toml.
    tuned_as: str
    has_fast_path: bool = False
    is_asynchronous: bool = False
    adapt_module: Ref | None = None  # from a PPO module's class to the one that it needs
    policy: Ref = (
        "rllib_envs.experiments.evaluation.trained:module_policy"  # from a checkpoint and a module's name
    )

    @property
    def is_offline(self) -> bool:
        return self.kind == "offline"

    @property
    def is_text(self) -> bool:
        return self.kind == "text"

    def new_config(self) -> Any:
        return import_named(self.config)()


ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        Algorithm(
            name="PPO",
            config="ray.rllib.algorithms.ppo:PPOConfig",
            training=(*_ONLINE, *_CLIPPED, "use_critic", "lambda_", "vf_clip_param"),
            tuned_as="PPO",
            has_fast_path=True,
        ),
        Algorithm(
            name="APPO",
            config="ray.rllib.algorithms.appo:APPOConfig",
            training=(
                *(*_V_TRACE, *_CLIPPED, *CIRCULAR),
                *("target_network_update_freq", "tau", "use_circular_buffer", "simple_queue_size"),
            ),
            tuned_as="PPO",
            is_asynchronous=True,
            adapt_module="rllib_envs.rllib.modules.targets:with_target",
        ),
        Algorithm(
            name="IMPALA",
            config="ray.rllib.algorithms.impala:IMPALAConfig",
            training=(*_V_TRACE, "learner_queue_size"),
            tuned_as="PPO",
            is_asynchronous=True,
        ),
        Algorithm(
            name="BC",
            config="ray.rllib.algorithms.bc:BCConfig",
            training=(*_EVERY, "bc_logstd_coeff"),
            kind="offline",
            action_spaces=_FLAT_ACTIONS,
            tuned_as="BC",
        ),
        Algorithm(
            name="MARWIL",
            config="ray.rllib.algorithms.marwil:MARWILConfig",
            training=(
                *(*_EVERY, "bc_logstd_coeff", "gamma", "beta", "vf_coeff"),
                *("moving_average_sqd_adv_norm_update_rate", "moving_average_sqd_adv_norm_start"),
            ),
            kind="offline",
            action_spaces=_FLAT_ACTIONS,
            tuned_as="MARWIL",
        ),
        Algorithm(
            name="GRPO",
            config="rllib_envs.grpo.config:GRPOConfig",
            training=tuple(Training.model_fields),
            kind="text",
            action_spaces=(spaces.Text,),
            tuned_as="GRPO",
            policy="rllib_envs.experiments.evaluation.trained:language_policy",
        ),
    )
}


def algorithm_name(name: object) -> str:
    if ":" in str(name):
        return str(name)
    refuse_unknown("algorithm", [str(name).upper()], ALGORITHMS)
    return str(name).upper()


def algorithm_of(name: str, folder: object = None) -> Algorithm:
    """A row of the table. A `module:Config` gets the row of the config that it subclasses."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    rows = {import_named(row.config): row for row in ALGORITHMS.values()}
    config = import_hook(name, folder, "the algorithm")
    row = next((rows[owner] for owner in getattr(config, "__mro__", ()) if owner in rows), None)
    if row is None:
        raise InputError(f"the algorithm {name} is not a subclass of the config of {', '.join(ALGORITHMS)}")
    return dataclasses.replace(row, config=name)
