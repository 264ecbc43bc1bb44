"""An experiment's env, as something that policies can be seated at. None of this needs Ray."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from rllib_envs import registry
from rllib_envs.adapters.gym_envs import spaces_of
from rllib_envs.adapters.space_maps import Layout, SpaceMap
from rllib_envs.adapters.user_env import own_env
from rllib_envs.core.game import Game
from rllib_envs.core.policy import GameScript, Policy, Script
from rllib_envs.core.task import USER_TASK, role_of
from rllib_envs.experiments.evaluation.examining import examined
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.utils.errors import InputError, NotApplicable
from rllib_envs.utils.imports import add_to_path

Spaces = tuple[gym.Space[Any], gym.Space[Any]]


class EnvSetup:
    def __init__(self, experiment: Experiment) -> None:
        add_to_path(experiment.module_folder)
        self.experiment = examined(experiment)
        self.spec = self.experiment.spec.given(self.experiment.env_config)

    def game(self, size: int) -> Game:
        return self.spec.make_game(self.experiment.env_config, size)

    def make_env(self) -> Any:
        """As baselines and functions play it. A user's own env is incomplete without its wrappers."""
        if self.spec.task == USER_TASK and not self.is_text:
            return self.wrapped_env(self.experiment.wrappers)
        return registry.make(self.spec.id, **self.experiment.env_config)

    def wrapped_env(self, wrappers: Sequence[str]) -> Any:
        return own_env(self.experiment.user_env_config(wrappers))

    @functools.cached_property
    def is_text(self) -> bool:
        if self.spec.task != USER_TASK or not self.spec.is_declared:
            return self.spec.is_text
        with contextlib.closing(registry.make(self.spec.id, **self.experiment.env_config)) as env:
            return isinstance(env.action_space, gym.spaces.Text)

    @functools.cached_property
    def agents(self) -> tuple[Any, ...]:
        """A single-agent env's one agent is None."""
        if not self.spec.multi_agent:
            return (None,)
        if self.spec.game:
            return self.game(1).agents
        with contextlib.closing(self.make_env()) as env:
            return tuple(env.possible_agents)

    @functools.cached_property
    def seats(self) -> Sequence[Any]:
        """Those of the agents that the experiment's opponent, if it has one, does not play."""
        return self.experiment.seats(self.agents)

    def role_of(self, agent: str | None) -> str | None:
        return role_of(agent, self.spec.roles) if agent else next(iter(self.spec.roles), None)

    def pay_of(self, agent: str) -> str | None:
        """The outcome that pays its role. Where agents share the role, no outcome is this one's alone."""
        role = role_of(agent, self.spec.roles)
        return self.spec.roles[role] if [*map(self.role_of, self.agents)].count(role) == 1 else None

    def spaces(self, wrappers: Sequence[str] = ()) -> dict[Any, Spaces]:
        """Each agent's own observation and action spaces, behind these wrappers."""
        if self.spec.game and not wrappers:
            return dict.fromkeys(self.agents, spaces_of(self.game(1)))
        with contextlib.closing(self.wrapped_env(wrappers)) as env:
            return {agent: env.spaces_of(agent) for agent in self.agents}

    @functools.cached_property
    def maps(self) -> dict[Any, SpaceMap]:
        """How the experiment's module sees each agent's spaces."""
        experiment, spec = self.experiment, self.spec
        if experiment.is_offline:
            return {None: SpaceMap(*experiment.dataset().own_spaces, Layout(flatten=True))}
        is_flat = experiment.actions == "flat" or experiment.algorithm_row.flat_actions
        layout = Layout(experiment.frames, is_flat, experiment.flatten)
        has_mask, mask_size, spaces = (
            False,
            self.game(1).mask_size if spec.game else 0,
            self.spaces(experiment.wrappers),
        )
        if not spec.game:
            with contextlib.closing(self.wrapped_env(experiment.wrappers)) as env:
                mask_size = getattr(env.unwrapped, "mask_size", 0)
                if not spec.is_declared:
                    first = env.reset(seed=0)[0]
                    has_mask = any(
                        env.mask_of(agent) is not None for agent in (first if spec.multi_agent else [None])
                    )
        if experiment.wrappers and (mask_size or spec.module):
            (seen, acted), (own_seen, own_acted) = spaces[None], self.spaces()[None]
            if (seen.shape, acted) != (own_seen.shape, own_acted):
                if not experiment.module:
                    raise InputError(
                        f"{spec.id}'s module reads its own spaces, which the wrappers change; name a module"
                    )
                mask_size = 0
        try:
            return {agent: SpaceMap(*own, layout, has_mask, mask_size) for agent, own in spaces.items()}
        except InputError as error:
            raise InputError(f"{experiment.algorithm} cannot train on {spec.id}: {error}") from None

    @property
    def has_frames_or_flat_actions(self) -> bool:
        return any(each.frames > 1 or each.actions.is_joint for each in self.maps.values())

    @property
    def is_mapped(self) -> bool:
        """False where a module plays a batched game as it is."""
        return not self.spec.game or bool(self.experiment.wrappers) or self.has_frames_or_flat_actions

    @functools.cached_property
    def baselines(self) -> Mapping[str, Any]:
        return self.spec.load_baselines()

    def opponents(self, agent: str | None) -> Mapping[str, Any]:
        """The baselines for this agent's role alone."""
        return dict((self.spec.load("opponents") or {}).get(self.role_of(agent), {}))

    def script(self, baseline: Any) -> Policy:
        if self.spec.game:
            return GameScript(baseline(self.game(1)))
        with contextlib.closing(self.make_env()) as env:
            player = baseline(env)
        return player if isinstance(player, Policy) else Script(player)

    def scripts(self, baselines: Mapping[str, Any]) -> dict[str, Policy]:
        """Those of the baselines that apply to this env's arguments."""
        scripts = {}
        for name, baseline in baselines.items():
            with contextlib.suppress(NotApplicable):
                scripts[name] = self.script(baseline)
        return scripts


class Wrapped:
    """A trained policy, with the wrappers that it learnt behind."""

    def __init__(self, policy: Policy, wrappers: Sequence[str]) -> None:
        self.reset, self.act, self.wrappers = policy.reset, policy.act, wrappers
