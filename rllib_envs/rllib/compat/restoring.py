"""Making a restore whole: weights that reach every runner, and the state that RLlib leaves out of checkpoints.

RLlib sends weights without waiting, drops the message if another is in flight, and has runners ignore
weights older than their own.
"""

import copy
import functools
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_LEARNER_GROUP, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.utils.checkpoints import Checkpointable

from rllib_envs.adapters.user_agents import FlatMultiAgentEnv
from rllib_envs.adapters.user_env import FlatEnv
from rllib_envs.registry import find_spec
from rllib_envs.rllib.compat.filters import send_filters, take_filters
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.storage import local
from rllib_envs.utils.trust import listing, remember

WRAPPERS, _BUFFER = "wrappers", "replay_buffer"  # files that we add to a checkpoint
_FORMAT = 1
_LEARNER_STATE = "rllib_envs.learner"
# What RLlib's learners adapt as they train, for each module.
_ADAPTED = (
    "curr_log_alpha",
    "curr_kl_coeffs_per_module",
    "moving_avg_sqd_adv_norms_per_module",
    "last_update_ts_by_mid",
    "_last_update_ts_by_mid",
)


def sync_after_restores(*, algorithm: Any, **_: Any) -> None:
    """An `on_algorithm_init` hook. RLlib's own hook for restores fires under Tune only."""
    set_state = algorithm.set_state

    def set_state_even_if_older(state: dict[str, Any]) -> None:
        if COMPONENT_LEARNER_GROUP in state:
            _accept_older_weights(algorithm)
        set_state(state)

    algorithm.set_state = _then_sync(algorithm, set_state_even_if_older)
    # RLlib's own method goes on to sync the training runners, and fails in an offline algorithm, which has none.
    owner = Checkpointable if algorithm.env_runner_group is None else type(algorithm)
    algorithm.restore_from_path = _then_sync(algorithm, functools.partial(owner.restore_from_path, algorithm))


def _then_sync(algorithm: Any, restore: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(restore)
    def restore_then_sync(*arguments: Any, **keywords: Any) -> None:
        restore(*arguments, **keywords)
        component = f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}"
        state = algorithm.learner_group.get_state(components=component, inference_only=True)[
            COMPONENT_LEARNER
        ]
        state["num_env_steps_sampled_lifetime"] = _steps_sampled(algorithm)
        for group in (algorithm.env_runner_group, algorithm.eval_env_runner_group):
            if group is not None:
                group.foreach_env_runner(functools.partial(_take_state, state=state))
        send_filters(algorithm)

    return restore_then_sync


def _accept_older_weights(algorithm: Any) -> None:
    algorithm.learner_group.foreach_learner(lambda learner: setattr(learner, "_weights_seq_no", 0))


def _steps_sampled(algorithm: Any) -> int:
    return int(algorithm.metrics.peek(("env_runners", "num_env_steps_sampled_lifetime"), default=0))


def _take_state(runner: Any, state: dict[str, Any]) -> None:
    runner._weights_seq_no = 0
    runner.set_state(state)


def start_from_weights(*, algorithm: Any, weights: dict[str, Any], filters: Any = (), **_: Any) -> None:
    """An `on_algorithm_init` hook. A single agent's weights also fit the env's first role, and back."""
    config = algorithm.config
    spec = find_spec(config.env_config["name"] if config.env in (FlatEnv, FlatMultiAgentEnv) else config.env)
    first = next(iter(spec.roles if spec else ()), DEFAULT_MODULE_ID)
    weights = {first: weights.get(DEFAULT_MODULE_ID), DEFAULT_MODULE_ID: weights.get(first)} | weights
    taken = {name: weights[name] for name in algorithm.config.policies if weights.get(name)}
    current = algorithm.learner_group.get_weights()
    # RLlib would skip the layers that do not fit.
    if not taken or any(taken[name].keys() != current[name].keys() for name in taken):
        raise InputError("start_from names a run whose policies or layers differ from this one's")
    set_weights(algorithm, taken)
    if filters:
        take_filters(algorithm, filters)


def inherit(*, algorithm: Any, iteration: int, checkpoint: str, **_: Any) -> None:
    """An `on_checkpoint_loaded` hook. At this iteration, takes another trial's learner, and its wrappers' state."""
    if algorithm.iteration != iteration:
        return
    learners = algorithm.learner_group
    _accept_older_weights(algorithm)
    _then_sync(algorithm, learners.restore_from_path)(str(local(checkpoint) / COMPONENT_LEARNER_GROUP))
    learners.foreach_learner(functools.partial(_use_own_rates, steps=_steps_sampled(algorithm)))
    if read := vars(algorithm).get("_file_readers", {}).get(WRAPPERS):
        read(local(checkpoint))


def _use_own_rates(learner: Any, steps: int) -> None:
    """An optimiser's state holds the learning rate of whoever saved it."""
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        learner._set_optimizer_lr(optimizer, schedule.update(timestep=steps))


def set_weights(algorithm: Any, weights: dict[str, Any]) -> None:
    """On the learners and every runner, even for modules that are not trained."""
    _then_sync(algorithm, algorithm.learner_group.set_weights)(weights)


def keep_in_checkpoints(
    algorithm: Any, name: str, state: dict[str, Any], on_restore: Callable[[], None] = lambda: None
) -> None:
    """Saves a callback's `state` with the algorithm's, which RLlib does not, and restores it in place."""
    get_state, set_state, key = algorithm.get_state, algorithm.set_state, f"rllib_envs.{name}"

    def get_with_ours(*arguments: Any, **keywords: Any) -> Any:
        return get_state(*arguments, **keywords) | {key: {"version": 1, "state": copy.deepcopy(state)}}

    def set_with_ours(saved: dict[str, Any]) -> None:
        set_state(saved)
        if key in saved:
            state.update(copy.deepcopy(saved[key]["state"]))
            on_restore()

    algorithm.get_state, algorithm.set_state = get_with_ours, set_with_ours


def keep_in_file(
    algorithm: Any, name: str, save: Callable[[], object], restore: Callable[[Any], None]
) -> None:
    """The same for a state that is large, or that is read without the rest. It is `NAME.pkl` in the checkpoint."""
    save_checkpoint, load_checkpoint = algorithm.save_checkpoint, algorithm.restore_from_path

    def save_with_ours(folder: str) -> None:
        Path(folder, f"{name}.pkl").write_bytes(pickle.dumps({"version": _FORMAT, "state": save()}))
        save_checkpoint(folder)

    def read(folder: str | Path) -> None:
        if (path := Path(folder, f"{name}.pkl")).is_file():
            restore(pickle.loads(path.read_bytes())["state"])

    def load_with_ours(path: str, *arguments: Any, **keywords: Any) -> None:
        load_checkpoint(path, *arguments, **keywords)
        read(path)

    algorithm.save_checkpoint, algorithm.restore_from_path = save_with_ours, load_with_ours
    vars(algorithm).setdefault("_file_readers", {})[name] = read


def keep_training_state(*, algorithm: Any, **_: Any) -> None:
    """An `on_algorithm_init` hook. RLlib saves neither a replay buffer, nor such things as SAC's temperature."""
    algorithm.learner_group.foreach_learner(_keep_adapted_values)
    if getattr(algorithm, "local_replay_buffer", None) is not None:
        keep_in_file(
            algorithm,
            _BUFFER,
            lambda: algorithm.local_replay_buffer.get_state(),
            lambda state: algorithm.local_replay_buffer.set_state(state),
        )


def _keep_adapted_values(learner: Any) -> None:
    get_state, set_state = learner.get_state, learner.set_state

    def get_with_ours(components: Any = None, **keywords: Any) -> Any:
        state = get_state(components, **keywords)
        if components is None:
            tables = {name: getattr(learner, name, {}) for name in _ADAPTED}
            values = {name: {key: _number(v) for key, v in table.items()} for name, table in tables.items()}
            state[_LEARNER_STATE] = {"version": _FORMAT, "state": values}
            if learner._learner_connector:
                state[_LEARNER_STATE]["connectors"] = learner._learner_connector.get_state()
        return state

    def set_with_ours(state: dict[str, Any]) -> None:
        set_state(state)
        if connectors := state.get(_LEARNER_STATE, {}).get("connectors"):
            learner._learner_connector.set_state(connectors)
        for name, saved in state.get(_LEARNER_STATE, {"state": {}})["state"].items():
            for module_id, value in saved.items():
                if isinstance(current := getattr(learner, name)[module_id], torch.Tensor):
                    current.data.fill_(value)  # in place, since an optimiser may hold it
                else:
                    getattr(learner, name)[module_id] = value

    learner.get_state, learner.set_state = get_with_ours, set_with_ours


def _number(value: Any) -> float:
    return float(value.detach()) if isinstance(value, torch.Tensor) else float(value)


def remember_checkpoints(algorithm: Any) -> None:
    """Notes each checkpoint as this user's own, so that the code that it names can be loaded."""
    save = algorithm.save_to_path

    def save_and_remember(*arguments: Any, **keywords: Any) -> Any:
        path = save(*arguments, **keywords)
        if Path(path).is_dir():
            remember(listing(Path(path), "*.pkl"))
        return path

    if "save_to_path" not in vars(algorithm):
        algorithm.save_to_path = save_and_remember
