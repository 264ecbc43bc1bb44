"""RLlib's observation filter: on batches, exact across runners, and frozen in evaluation.

RLlib's merge takes what a runner has added to its running mean for the mean of its new observations, which drags
the merged mean towards zero. It merges only after evaluating, and not at all if a stateless connector comes first.
And a local evaluation runner is never sent the statistics, so it learns its own.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tree
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.utils import filter as old_stack
from ray.rllib.utils.numpy import SMALL_NUMBER, flatten_inputs_to_1d_tensor

from rllib_envs.core.compiled import Array, compiled


class _ExactFilter(old_stack.MeanStdFilter):
    """Its `_delta` arrays are the mean and spread of the observations since the last merge, as a merge assumes."""

    columns: Array | None = None  # those that it changes, if not all

    def __call__(self, x: Any, update: bool = True) -> Any:
        batch = self.of_batch(tree.map_structure(lambda part: np.asarray(part)[None], x), update)
        return tree.map_structure(lambda part: part[0], batch)

    def of_batch(self, batch: Any, update: bool) -> Any:
        leaf = functools.partial(self._of_leaf, update=update)
        if isinstance(batch, np.ndarray):
            return leaf(batch, self.running_stats, self.shape)
        return tree.map_structure_up_to(batch, leaf, batch, self.running_stats, self.shape)

    def _of_leaf(self, batch: Array, stats: Any, shape: object, update: bool) -> Array:
        if shape is None:  # a choice
            return batch
        rows, counts = batch.reshape(len(batch), -1), (stats.num_pushes, stats.num_pushes_delta)
        arrays = (
            stats.mean_array,
            stats.sum_sq_diff_array,
            stats.mean_delta_array,
            stats.sum_sq_diff_delta_array,
        )
        mean, squares, new_mean, new_squares = (each.reshape(-1) for each in arrays)
        result, clip = rows.astype(np.float64), float(self.clip or math.inf)
        _filter(result, *counts, mean, squares, new_mean, new_squares, update, self.demean, self.destd, clip)
        if update:
            stats.num_pushes, stats.num_pushes_delta = counts[0] + len(rows), counts[1] + len(rows)
        if self.columns is not None:
            result = np.where(self.columns, result, rows)
        return result.astype(batch.dtype).reshape(batch.shape)


@compiled
def _filter(
    rows: Array,
    count: int,
    new_count: int,
    mean: Array,
    squares: Array,
    new_mean: Array,
    new_squares: Array,
    update: bool,
    centres: bool,
    scales: bool,
    clip: float,
) -> None:
    """It works in place. As in RLlib, each row counts towards the statistics that it is filtered by."""
    for row in rows:
        count, new_count = count + update, new_count + update
        for at, value in enumerate(row):
            if update:
                step, new_step = value - mean[at], value - new_mean[at]
                mean[at] += step / count
                new_mean[at] += new_step / new_count
                squares[at] += step * (value - mean[at])
                new_squares[at] += new_step * (value - new_mean[at])
            if centres:
                value -= mean[at]
            if scales:
                variance = np.float32(max(squares[at], 0.0) / (count - 1) if count > 1 else 0.0)
                value /= np.sqrt(variance) + np.float32(SMALL_NUMBER)
            row[at] = min(max(value, -clip), clip) if np.isfinite(row[at]) else row[at]


def filters_of(connector: Any) -> dict[Any, _ExactFilter]:
    """Gives each agent's, having made it exact."""
    if connector._filters is None:
        connector._init_new_filters()
    for each in connector._filters.values():
        each.__class__ = _ExactFilter
    return dict(connector._filters)


def filtered(connector: Any, agent: Any, batch: Any) -> Any:
    if agent not in (filters := filters_of(connector)):
        raise KeyError(f"the MeanStdFilter has no statistics for {agent!r}; give it multi_agent=True")
    return filters[agent].of_batch(batch, connector._update_stats)


def flattened(connector: Any, agent: Any, batch: Any) -> Any:
    """What a `FlattenObservations` makes of each row."""
    if connector._multi_agent and connector._agent_ids is not None and agent not in connector._agent_ids:
        return batch
    structure = (
        connector._input_obs_base_struct[agent]
        if connector._multi_agent
        else connector._input_obs_base_struct
    )
    if isinstance(structure, dict):
        batch = {key: batch[key] for key in structure}
    return flatten_inputs_to_1d_tensor(batch, structure, batch_axis=True)


def scaling_of(connector: Any, agent: Any) -> tuple[Array, Array, Array]:
    """What a filter subtracts from this agent's flat observations, what it divides by, and where it clips."""
    stats = (each := filters_of(connector)[agent]).running_stats
    is_changed = np.ones(stats.shape, np.bool_) if each.columns is None else each.columns
    return (
        np.where(is_changed & each.demean, stats.mean, 0.0),
        np.where(is_changed & each.destd, stats.std + SMALL_NUMBER, 1.0),
        np.where(is_changed, each.clip or math.inf, math.inf),
    )


class Normalise(MeanStdFilter):
    """An experiment's filter. `modules` has each agent's module, and agents that share one share their statistics.

    `columns` says, for each module, which numbers to change. A mask or an image is left as it is.
    """

    def __init__(self, *, modules: Mapping[Any, str], columns: Mapping[str, Array], **others: Any) -> None:
        super().__init__(**others | {"multi_agent": None not in modules})
        self._modules, self._columns = modules, columns

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"modules": self._modules, "columns": self._columns}

    def _init_new_filters(self) -> None:
        super()._init_new_filters()
        shared = {module: self._filters[agent] for agent, module in self._modules.items()}
        self._filters: dict[Any, Any] = {agent: shared[module] for agent, module in self._modules.items()}
        for agent, each in filters_of(self).items():
            each.columns = self._columns[self._modules[agent]]

    def merge_states(self, states: list[dict[Any, Any]]) -> Any:
        for agent in {module: agent for agent, module in self._modules.items()}.values():
            super().merge_states([{agent: state[agent]} for state in states])
        return self.get_state()


def filters_in(pipeline: Any) -> list[Any]:
    return [each for each in getattr(pipeline, "connectors", ()) if isinstance(each, MeanStdFilter)]


def freeze(pipeline: Any) -> None:
    """So that what a filter does in one episode does not depend on those before it."""
    for connector in filters_in(pipeline):
        filters_of(connector)
        connector._update_stats = False


def pipelines_of(algorithm: Any) -> tuple[Any, Any]:
    """The connectors before its modules and those after, with the statistics of all its runners."""
    if runner := algorithm.env_runner:
        return runner._env_to_module, runner._module_to_env
    return algorithm.env_to_module_connector, algorithm.module_to_env_connector


def take_filters(algorithm: Any, states: list[Any]) -> None:
    """Starts from another run's statistics."""
    for connector, state in zip(filters_in(pipelines_of(algorithm)[0]), states, strict=True):
        connector.set_state(state)
    send_filters(algorithm)


def share_filters(*, algorithm: Any, **_: Any) -> None:
    """A hook for whenever runners begin, end an iteration or evaluate. Each gets the statistics of them all."""
    if not (filters := _filters_of_training(algorithm)):
        return
    if algorithm.config.merge_env_runner_states:
        answers = algorithm.env_runner_group.foreach_env_runner(_states_of, local_env_runner=False)
        for connector, states in zip(filters, zip(*answers, strict=True), strict=False):
            connector.merge_states(list(states))
    send_filters(algorithm)


def send_filters(algorithm: Any) -> None:
    if not (filters := _filters_of_training(algorithm)):
        return
    group, config = algorithm.env_runner_group, algorithm.config
    for each in (each for connector in filters for each in filters_of(connector).values()):
        for stats in tree.flatten(each.running_stats):
            stats.num_pushes_delta = 0  # or each runner would report these again as new
            stats.mean_delta_array[...] = stats.sum_sq_diff_delta_array[...] = 0
    give = functools.partial(_give, states=[connector.get_state() for connector in filters])
    if config.broadcast_env_runner_states and (config.merge_env_runner_states or not algorithm.iteration):
        group.foreach_env_runner(give, local_env_runner=False)
    if algorithm.eval_env_runner_group:
        algorithm.eval_env_runner_group.foreach_env_runner(give)


def _filters_of_training(algorithm: Any) -> list[Any]:
    return filters_in(pipelines_of(algorithm)[0]) if algorithm.env_runner_group else []


def _states_of(runner: Any) -> list[Any]:
    return [connector.get_state() for connector in filters_in(runner._env_to_module)]


def _give(runner: Any, states: list[Any]) -> None:
    for connector, state in zip(filters_in(runner._env_to_module), states, strict=False):
        connector.set_state(state)
        filters_of(connector)
    if runner.config.in_evaluation:
        freeze(runner._env_to_module)
