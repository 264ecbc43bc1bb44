"""The algorithms that an experiment can name. Importing this loads neither Ray nor torch."""

import dataclasses
import inspect
from typing import Any, Literal

from gymnasium import spaces

from rllib_envs.core.task import Ref
from rllib_envs.experiments.algorithms.hooks import import_hook
from rllib_envs.grpo.settings import Training
from rllib_envs.utils.errors import refuse_unknown
from rllib_envs.utils.imports import import_named

_BATCHES = ("grad_clip", "grad_clip_by", "train_batch_size", "train_batch_size_per_learner")
_EVERY = ("lr", *_BATCHES)
_TARGETS = ("gamma", "tau", "target_network_update_freq")
_BUFFER = ("replay_buffer_config", "n_step", "training_intensity", "num_steps_sampled_before_learning_starts")
_CRITICS = (*_BATCHES, *_TARGETS, "actor_lr", "critic_lr", "twin_q")
_SOFT = (*_CRITICS, "alpha_lr", "initial_alpha", "target_entropy")
_MODULES = "rllib_envs.rllib.modules."
_WIRING = "rllib_envs.experiments.algorithms.off_policy:"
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
    # Its modules, each None if it has none of ours. A task's own module takes the place of PPO's alone.
    module: Ref | None = f"{_MODULES}basic:OrdinalModule"
    masked_module: Ref | None = f"{_MODULES}basic:MaskedModule"
    image_catalog: Ref | None = f"{_MODULES}images:ImagePPOCatalog"
    has_memory: bool = False  # whether it trains recurrent modules
    flat_actions: bool = False  # whether it needs an action's choices joined into one
    needs_bounds: bool = False  # on Box actions
    wire: Ref | None = None  # a last change to its config, given that and the experiment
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

    @property
    def takes_ppo_modules(self) -> bool:
        return self.module == Algorithm.module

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
            has_memory=True,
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
            has_memory=True,
            adapt_module="rllib_envs.rllib.modules.targets:with_target",
        ),
        Algorithm(
            name="IMPALA",
            config="ray.rllib.algorithms.impala:IMPALAConfig",
            training=(*_V_TRACE, "learner_queue_size"),
            tuned_as="PPO",
            is_asynchronous=True,
            has_memory=True,
        ),
        Algorithm(
            name="DQN",
            config="ray.rllib.algorithms.dqn:DQNConfig",
            training=(
                *(*_EVERY, *_TARGETS, *_BUFFER, "epsilon", "double_q", "dueling"),
                *("td_error_loss_fn", "num_atoms", "v_min", "v_max"),
            ),
            action_spaces=(spaces.Discrete,),
            tuned_as="DQN",
            module=f"{_MODULES}off_policy:QModule",
            masked_module=f"{_MODULES}off_policy:MaskedQModule",
            image_catalog=f"{_MODULES}images:ImageDQNCatalog",
            flat_actions=True,
            wire=f"{_WIRING}wire_buffer",
        ),
        Algorithm(
            name="SAC",
            config="ray.rllib.algorithms.sac:SACConfig",
            training=(*_SOFT, *_BUFFER),
            action_spaces=(spaces.Box, spaces.Discrete),
            tuned_as="SAC",
            module=f"{_MODULES}off_policy:SoftModule",
            masked_module=None,
            image_catalog=f"{_MODULES}images:ImageSACCatalog",
            flat_actions=True,
            needs_bounds=True,
            wire=f"{_WIRING}wire_sac",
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
            name="IQL",
            config="ray.rllib.algorithms.iql:IQLConfig",
            training=(*_CRITICS, "value_lr", "beta", "expectile"),
            kind="offline",
            action_spaces=(spaces.Box,),
            tuned_as="IQL",
            module=f"{_MODULES}off_policy:IQLModule",
            needs_bounds=True,
            wire=f"{_WIRING}wire_iql",
        ),
        Algorithm(
            name="CQL",
            config="ray.rllib.algorithms.cql:CQLConfig",
            training=(*_SOFT, "temperature", "num_actions", "min_q_weight", "deterministic_backup"),
            kind="offline",
            action_spaces=(spaces.Box,),
            tuned_as="CQL",
            module=f"{_MODULES}off_policy:CQLModule",
            needs_bounds=True,
            wire=f"{_WIRING}wire_cql",
        ),
        Algorithm(
            name="GRPO",
            config="rllib_envs.grpo.config:GRPOConfig",
            training=tuple(Training.model_fields),
            kind="text",
            action_spaces=(spaces.Text,),
            tuned_as="GRPO",
            module=None,
            policy="rllib_envs.experiments.evaluation.trained:language_policy",
        ),
    )
}

_OTHER = Algorithm(
    name="other",
    config="",
    training=(*_EVERY, "gamma", "num_epochs", "minibatch_size"),
    tuned_as="other",
    has_memory=True,
)


def algorithm_name(name: object) -> str:
    if ":" in str(name):
        return str(name)
    refuse_unknown("algorithm", [str(name).upper()], ALGORITHMS)
    return str(name).upper()


def algorithm_of(name: str, folder: object = None) -> Algorithm:
    """A row of the table. A `module:Config` gets that of the config that it subclasses, if there is one.

    It keeps any module that it has of its own, and also takes the arguments that its `training` adds.
    """
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    base = import_named("ray.rllib.algorithms.algorithm_config:AlgorithmConfig")
    rows = {import_named(row.config): row for row in ALGORITHMS.values()}
    config = import_hook(name, folder, "the algorithm", base)
    parent = next((owner for owner in config.__mro__ if owner in rows), base)
    row = rows.get(parent, _OTHER)
    added = [
        vars(owner)["training"]
        for owner in config.__mro__[: config.__mro__.index(parent)]
        if "training" in vars(owner)
    ]
    keys = {key for method in added for key in inspect.signature(method).parameters} - {"self", "kwargs"}
    row = dataclasses.replace(row, config=name, training=(*row.training, *sorted(keys - {*row.training})))
    if config.get_default_rl_module_spec is parent.get_default_rl_module_spec and parent is not base:
        return row
    return dataclasses.replace(row, module=None, masked_module=None, image_catalog=None, adapt_module=None)
