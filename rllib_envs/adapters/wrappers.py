"""An experiment's Gymnasium wrappers. They are part of the policy, which then plays the env as it is.

In training they stand round the env. Anywhere else someone else steps the env, so they stand round a stand-in,
which pauses them at each step until the env's answer comes.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsFloat, TypeAlias

import greenlet
import gymnasium as gym
import numpy as np

from rllib_envs.adapters.episodes import stacked
from rllib_envs.adapters.space_maps import mask_in
from rllib_envs.core.compiled import Array
from rllib_envs.core.lifecycle import MAX_EPISODE_STEPS, endless_episode
from rllib_envs.core.policy import Batch, Policy
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.imports import cause_of, import_named
from rllib_envs.utils.snapshots import restored, snapshot

Env: TypeAlias = gym.Env[Any, Any]
Spaces: TypeAlias = tuple[gym.Space[Any], gym.Space[Any]]  # of observations, and of actions
Step: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
WrapperState: TypeAlias = list[Any]  # a snapshot of each layer, outermost first

_LEARNING_SWITCHES = ("update_running_mean", "training")  # Gymnasium's name, and Stable-Baselines3's


class Observed(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps the latest observation and `info`, where a mask may be."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.latest: tuple[Any, dict[str, Any]] = None, {}

    def spaces_of(self, agent: None) -> Spaces:
        return self.observation_space, self.action_space

    def mask_of(self, agent: None) -> Any:
        """From the observation, the `info` or the env's `action_masks()`, whichever has one."""
        if (mask := mask_in(*self.latest)) is not None:
            return mask
        method = "action_mask" if getattr(self.unwrapped, "mask_size", 0) else "action_masks"
        ask = self.get_wrapper_attr(method) if self.has_wrapper_attr(method) else None
        return ask() if callable(ask) else None

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.latest = self.env.reset(**options)
        return self.latest

    def step(self, action: Any) -> Step:
        result = self.env.step(action)
        self.latest = result[0], result[4]
        return result


class WrapperStack(Observed):
    """The named wrappers round an env, innermost first, with whatever they have learnt."""

    def __init__(self, env: Env, names: Sequence[str], folder: object) -> None:
        self._inner = env
        for name in names:
            wrapper = import_named(name, folder, "the wrapper")
            try:
                env = wrapper(env)
            except Exception as error:  # it is the user's code
                raise InputError(
                    f"the wrapper {name} failed, given the env alone: {cause_of(error)}"
                ) from None
            if not isinstance(env, gym.Env):
                raise InputError(f"the wrapper {name} gave a {type(env).__name__}, and not a gymnasium.Env")
        super().__init__(env)
        self._saved: WrapperState | None = None
        self.is_frozen = False

    def layers(self) -> Iterator[Env]:
        """Outermost first."""
        layer = self.env
        while layer is not self._inner and isinstance(layer, gym.Wrapper):
            yield layer
            layer = layer.env

    def state(self) -> WrapperState:
        return self._saved or [snapshot(layer) for layer in self.layers()]

    def start_from(self, state: WrapperState, is_frozen: bool) -> None:
        """Frozen, the wrappers are told to stop learning, and every episode begins from this same state."""
        self._saved, self.is_frozen = state, is_frozen
        if len(state) != len(layers := list(self.layers())):
            raise InputError(
                f"the wrappers now make {len(layers)} layers, and were trained with {len(state)}"
            )

    def restore(self) -> None:
        for layer, saved in zip(self.layers(), self._saved or (), strict=False):
            if saved:
                restored(layer, saved, may_create=not type(layer).__module__.startswith("gymnasium."))
            for switch in _LEARNING_SWITCHES if self.is_frozen else ():
                if getattr(layer, switch, None) is True:
                    setattr(layer, switch, False)
        self._saved = self._saved if self.is_frozen else None

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.restore()
        return super().reset(**options)

    def reset_within_episode(self) -> tuple[Any, dict[str, Any]]:
        """For when a wrapper has ended its episode, and the env has not."""
        return super().reset()


@dataclasses.dataclass
class Given:
    """What a caller has told a loaded policy, in place of the env that the caller keeps."""

    latest: tuple[Any, Mapping[str, Any]]
    env: Env | None = None

    def mask_of(self, agent: None) -> Any:
        return mask_in(*self.latest)


def _as_given(source: Any) -> Given:
    """A policy's source is a checked env, what its caller has given, a task's bare env, or nothing."""
    if isinstance(source, Observed | Given):
        return Given(source.latest, source.env)
    return Given((None, {}), source if isinstance(source, gym.Env) else None)


class _OutOfReach:
    """Stands for an env that is not here. Wrappers can read a copy of it while they are built, and never again."""

    def __init__(self, copy: Env) -> None:
        self.__dict__["_copy"] = copy

    def close_off(self) -> None:
        self.__dict__["_copy"] = None

    def __getattr__(self, name: str) -> Any:
        if self._copy is None and name not in ("mask_size", "spec") and not name.startswith("__"):
            raise InputError(f"a wrapper reads {name} from the env itself; pass that as load_policy(env=...)")
        return getattr(self._copy, name)


class _StandIn(gym.Env[Any, Any]):
    """Passes each action to whoever is stepping the real env, and waits for the result."""

    def __init__(self, like: Env, real: Env | None) -> None:
        self.observation_space, self.action_space = like.observation_space, (real or like).action_space
        self.spec, self.metadata, self.render_mode = like.spec, like.metadata, like.render_mode
        self.real, self._absent = real, _OutOfReach(like.unwrapped)
        self.latest: tuple[Any, dict[str, Any]] = None, {}

    def finish_building(self) -> None:
        self._absent.close_off()

    @property
    def unwrapped(self) -> Any:
        return self.real.unwrapped if self.real else self._absent

    def has_wrapper_attr(self, name: str) -> bool:
        return self.real is not None and self.real.has_wrapper_attr(name)

    def get_wrapper_attr(self, name: str) -> Any:
        return self.real.get_wrapper_attr(name) if self.real else getattr(self._absent, name)

    def render(self) -> Any:
        return self.get_wrapper_attr("render")()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.latest

    def step(self, action: Any) -> Step:
        reward = _pause(_Wants(action, is_for_env=True))
        return self.latest[0], reward, False, False, self.latest[1]


@dataclasses.dataclass
class _Wants:
    """Why the wrappers have paused: they have an action for the env, or an observation for the network."""

    value: Any
    is_for_env: bool


def _pause(wants: _Wants) -> Any:
    parent = greenlet.getcurrent().parent
    assert parent
    return parent.switch(wants)


class _Seat:
    """The wrappers of one slot, and their place in its episode."""

    def __init__(self, stand_in: _StandIn, stack: WrapperStack) -> None:
        self.stand_in, self.stack = stand_in, stack
        self.paid = 0.0  # the return so far
        self._playing: greenlet.greenlet | None = None

    def forget(self) -> None:
        self._playing, self.paid = None, 0.0

    def observe(self, observation: Any, info: Mapping[str, Any], paid: float, seeds: Iterator[int]) -> _Wants:
        self.stand_in.latest, reward, self.paid = (observation, dict(info)), paid - self.paid, paid
        if self._playing is None:
            self._playing = greenlet.greenlet(_play)
            seed = next(seeds)
            if self.stack.action_space is not self.stand_in.action_space:  # which its episode has seeded
                self.stack.action_space.seed(seed)
            return self.go_on(self.stack, seed)
        return self.go_on(reward)

    def go_on(self, *given: object) -> _Wants:
        assert self._playing is not None
        self._playing.parent = greenlet.getcurrent()
        wants: _Wants = self._playing.switch(*given)
        return wants


def _play(stack: WrapperStack, seed: int) -> None:
    observation = stack.reset(seed=seed)[0]
    while True:
        observation, _, terminated, truncated, _ = stack.step(_pause(_Wants(observation, is_for_env=False)))
        if terminated or truncated:
            observation = stack.reset_within_episode()[0]


@dataclasses.dataclass(frozen=True)
class Wrappers:
    """The wrappers that a policy plays behind, and what they learnt in its training."""

    names: Sequence[str]
    folder: object
    like: Env  # a copy of the env, to build them on where the real one is out of reach
    state: WrapperState | None = None

    def build(self, real: Env | None = None) -> tuple[_StandIn, WrapperStack]:
        stack = WrapperStack(stand_in := _StandIn(self.like, real), self.names, self.folder)
        stand_in.finish_building()
        stack.start_from(self.state or stack.state(), is_frozen=self.state is not None)
        return stand_in, stack


class BehindWrappers:
    """A policy that sees the env through wrappers. They start every episode from the same state."""

    reads_envs = True  # a wrapper may ask the env more than a batched game can answer

    def __init__(self, policy: Policy, wrappers: Wrappers) -> None:
        self.policy, self._wrappers = policy, wrappers
        self._seats: dict[int, _Seat] = {}
        self._seeds = itertools.count()  # for wrappers that draw random numbers

    def reset(self, slots: Array) -> None:
        for slot in self._seats.keys() & slots.tolist():
            self._seats[slot].forget()
        self.policy.reset(slots)

    def act(self, batch: Batch) -> list[Any]:
        sources = list(
            map(_as_given, batch.source if isinstance(batch.source, list) else [None] * len(batch))
        )
        seats = [self._seat(slot, source) for slot, source in zip(batch.slots.tolist(), sources, strict=True)]
        try:
            wants = [
                seat.observe(observation, source.latest[1], paid, self._seeds)
                for seat, observation, source, paid in zip(
                    seats, batch.observations, sources, batch.returns.tolist(), strict=True
                )
            ]
            # A wrapper may step the env several times for one action, or not at all.
            for _ in range(MAX_EPISODE_STEPS):
                if not len(rows := np.flatnonzero([not each.is_for_env for each in wants])):
                    return [each.value for each in wants]
                actions = self._ask(
                    batch.only(rows), [wants[r].value for r in rows], [seats[r] for r in rows]
                )
                for row, action in zip(rows, actions, strict=True):
                    wants[row] = seats[row].go_on(action)
        except InputError:
            raise
        except Exception as error:  # it is the user's code
            raise InputError(f"a wrapper raised {cause_of(error)}") from error
        raise endless_episode()

    def _ask(self, batch: Batch, observations: list[Any], seats: list[_Seat]) -> Any:
        require_finite(tuple(observations), "the wrappers", "an observation")
        sources = [seat.stack for seat in seats]
        return self.policy.act(dataclasses.replace(batch, observations=stacked(observations), source=sources))

    def _seat(self, slot: int, source: Given) -> _Seat:
        real = source.env
        if slot not in self._seats or self._seats[slot].stand_in.real is not real:
            self._seats[slot] = _Seat(*self._wrappers.build(real))
        return self._seats[slot]
