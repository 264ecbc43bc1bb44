"""The one resolver from a name to a policy, for every command that takes one."""

import contextlib
import inspect
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.core.policy import Batch, Memoryless, MultiAgentPolicy, Policy
from rllib_envs.core.task import USER_TASK
from rllib_envs.experiments.algorithms.language_models import (
    LOCAL,
    READERS,
    ModelSettings,
    is_language_model,
    local_model,
)
from rllib_envs.experiments.evaluation.endpoint import Endpoint
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.experiments.spec.experiment import Experiment, Source
from rllib_envs.text.errors import brief
from rllib_envs.text.turns import TextPolicy, replies_of
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import cause_of, import_named
from rllib_envs.utils.storage import is_uri

# A baseline's name, a run, a checkpoint, `module:name`, `hf:MODEL` or `openai:MODEL@URL`; or the thing itself.
Named: TypeAlias = Source | Callable[..., Any] | Policy

_FORMS = "a policy can also be a run, a checkpoint, module:function, hf:MODEL or openai:MODEL@URL"


def label_of(name: Named) -> str:
    return (
        str(name) if isinstance(name, str | os.PathLike) else getattr(name, "__name__", type(name).__name__)
    )


def find_baseline(name: Named, baselines: Mapping[str, Any]) -> Any:
    return next(
        (each for key, each in baselines.items() if isinstance(name, str) and key.lower() == name.lower()),
        None,
    )


def settings_for(policies: list[str], given: ModelSettings, experiment: Experiment) -> ModelSettings:
    """With the experiment's prompt. A setting that none of these text policies reads is refused."""
    prompt = experiment.prompt.model_dump(exclude_defaults=True)
    asked = given.model_fields_set | (set() if experiment.algorithm_row.is_text else prompt.keys())
    kinds = set(map(_kind_of, policies))
    for name in sorted(asked):
        if not policies or (name in READERS and not kinds & {*READERS[name]}):
            wanted = " or ".join(READERS.get(name, ()))
            raise InputError(
                f"{name} has no effect here; it needs a text env" + (f" and {wanted}" if wanted else "")
            )
    return given.over(prompt)


def _kind_of(name: str) -> str | None:
    """A trained language model is a local one."""
    if is_language_model(name):
        return f"{name.partition(':')[0].lower()}:MODEL"
    if not os.path.isdir(path := os.path.expanduser(name)):
        return None
    from rllib_envs.experiments.evaluation.trained import Checkpoint  # which needs Ray and torch

    return LOCAL if Checkpoint(path).algorithm.is_text else None


def resolve(
    name: Named,
    setup: EnvSetup,
    agents: Sequence[str | None] = (),
    settings: ModelSettings | None = None,
    explore: bool = False,
) -> Policy:
    """The policy for these agents, by default all that are not the opponent's. `explore` is for a trained one."""
    agents, given = agents or setup.seats, name
    baselines = dict(setup.baselines)
    if len({setup.role_of(agent) for agent in agents}) == 1:
        baselines |= setup.opponents(agents[0])
    if baseline := find_baseline(name, baselines):
        return setup.script(baseline)
    if isinstance(name, str | os.PathLike):
        if (
            isinstance(name, os.PathLike)
            or is_uri(name)
            or os.path.exists(os.path.expanduser(name))
            or ("/" in name and ":" not in name)
        ):
            from rllib_envs.experiments.evaluation.trained import (
                trained_policy,  # only these need Ray and torch
            )

            return trained_policy(name, setup, agents, settings=settings, explore=explore)
        if ":" not in name:
            raise InputError(f"{unknown('policy', name, baselines)} ({_FORMS})")
        if is_language_model(name) and not setup.is_text:
            raise InputError(f"language models are for text envs, and {setup.spec.id} is numeric")
        (kind, _, model), settings = name.partition(":"), settings or ModelSettings()
        if kind.lower() == "hf":
            return local_model(model, settings, setup.spec.id, setup.experiment.env_config)
        given = (
            Endpoint(model, settings)
            if kind.lower() == "openai"
            else import_named(name, os.getcwd(), "the policy")
        )
    policy = _as_policy(given, label_of(name), setup.is_text)
    return policy if setup.is_text else _Checked(policy, label_of(name), setup)


def seated(
    name: Named, opponent: Named | None, setup: EnvSetup, settings: ModelSettings | None = None
) -> Policy:
    """`name` in every seat or, with an opponent, in the first."""
    if opponent is None:
        return resolve(name, setup, settings=settings)
    own = setup.seats if setup.experiment.opponent else setup.agents[:1]
    if not (others := [agent for agent in setup.agents if agent not in own]):
        raise InputError(f"{setup.spec.id} has one agent, so there is no opponent to choose")
    rest = resolve(opponent, setup, others, settings)
    is_shared = opponent == name and isinstance(name, str) and is_language_model(name)
    first = rest if is_shared else resolve(name, setup, own, settings)
    return MultiAgentPolicy(dict.fromkeys(own, first) | dict.fromkeys(others, rest))


def with_opponent(policy: Policy, setup: EnvSetup) -> Policy:
    """A run that trained against an opponent is judged against it, and so are the baselines."""
    opponent = setup.experiment.opponent
    if not opponent or (isinstance(policy, MultiAgentPolicy) and len(policy.seats) == len(setup.agents)):
        return policy
    others = [agent for agent in setup.agents if agent not in setup.seats]
    return MultiAgentPolicy(
        dict.fromkeys(setup.seats, policy) | dict.fromkeys(others, resolve(opponent, setup, others))
    )


def _as_policy(given: Any, label: str, is_text: bool) -> Policy:
    wanted = "a list of turns" if is_text else "an observation"
    try:
        given = given() if isinstance(given, type) else given
        if isinstance(given, Policy):
            return given
        inspect.signature(given).bind(None)
    except TypeError as error:
        raise InputError(
            f"the policy {label!r} is not a function of {wanted}, nor a class with reset and act: {error}"
        ) from None
    return _OfTurns(given) if is_text else _OfObservation(given, label)


class _OfTurns(Memoryless):
    def __init__(self, function: TextPolicy) -> None:
        self._function = function

    def act(self, batch: Batch) -> list[Any]:
        return replies_of(self._function, batch.observations)


class _OfObservation(Memoryless):
    def __init__(self, function: Callable[[Any], Any], label: str) -> None:
        self._function, self._label = function, label

    def act(self, batch: Batch) -> list[Any]:
        try:
            return [self._function(seen) for seen in batch.observations]
        except Exception as error:  # it is the user's code
            shape = getattr(batch.observations[0], "shape", None)
            given = "an observation" + (f" of shape {shape}" if shape else "")
            raise InputError(f"the policy {self._label} failed on {given}: {cause_of(error)}") from None


class _Checked:
    """Refuses actions of the wrong shape, which a game would otherwise score as one bad move after another."""

    def __init__(self, policy: Policy, label: str, setup: EnvSetup) -> None:
        self.reset, self._policy, self._label, self._is_game = (
            policy.reset,
            policy,
            label,
            bool(setup.spec.game),
        )
        spaces = setup.spaces(setup.experiment.wrappers if setup.spec.task == USER_TASK else ())
        self._spaces: dict[Any, Any] = {agent: acted for agent, (_, acted) in spaces.items()}

    def act(self, batch: Batch) -> Any:
        actions = self._policy.act(batch)
        if not np.iterable(actions) or operator.length_hint(actions) != len(batch):
            return actions  # for the episode loop to refuse
        rows = [
            self._checked(action, self._spaces[agent])
            for action, agent in zip(actions, batch.agents, strict=True)
        ]
        return np.array(rows) if self._is_game else rows

    def _checked(self, action: Any, space: Any) -> Any:
        if space.shape is None:
            return action
        row = self._numbers(action, space)
        if self._is_game:  # it scores a choice that is out of range
            return row
        is_real = isinstance(space, gym.spaces.Box)
        if not is_real and ((row != np.rint(row)).any() or row.astype(space.dtype) not in space):
            raise InputError(f"the policy {self._label} gave {row.tolist()}, which is not in {space}")
        return row.astype(space.dtype)[()]

    def _numbers(self, action: Any, space: Any) -> Array:
        with contextlib.suppress(TypeError, ValueError):
            if (row := np.asarray(action)).shape == space.shape and row.dtype.kind in "biuf":
                return row.astype(np.float64)
        raise InputError(
            f"the policy {self._label} gave {brief(action)}, but an action is {space}, of shape {space.shape}"
        )
