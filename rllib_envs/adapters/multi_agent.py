"""Turn-based games as RLlib multi-agent envs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from gymnasium import Space, spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rllib_envs.adapters.gym_envs import OneSlot, Rendered, spaces_of
from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Game, TurnGame

PerAgent: TypeAlias = dict[str, Any]


class TakingTurns(MultiAgentEnv, ABC):
    """Only the agent due to move gets an observation, until the end, when RLlib needs one for each."""

    def __init__(self, game: Game, make_spaces: Callable[[], tuple[Space[Any], Space[Any]]]) -> None:
        self.game = game
        self.outcome_schema = game.outcome_schema
        self.agents, self.possible_agents = list(game.agents), list(game.agents)
        self.observation_spaces = {agent: make_spaces()[0] for agent in game.agents}
        self.action_spaces = {agent: make_spaces()[1] for agent in game.agents}
        self.observation_space = spaces.Dict(self.observation_spaces)
        self.action_space = spaces.Dict(self.action_spaces)
        super().__init__()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[PerAgent, PerAgent]:
        super().reset(seed=seed)
        self.start_episode(seed, options)
        observation, info = self._show(self._current_player)
        return {self._current_player: observation}, {self._current_player: info}

    def step(self, actions: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        self.game.rewards[:] = 0  # an invalid reply may not step the game
        outcome = self.play_turn(actions.get(self._current_player) if isinstance(actions, Mapping) else None)
        agents, mover = self.game.agents, self._current_player
        rewards = dict(zip(agents, self.game.rewards[0].tolist(), strict=True))
        if outcome is None:
            observation, info = self._show(mover)
            paid = {agent: reward for agent, reward in rewards.items() if reward or agent == mover}
            running = {mover: False, "__all__": False}
            return {mover: observation}, paid, running, dict(running), {mover: info}
        shown = {agent: self._show(agent) for agent in agents}
        return (
            {agent: observation for agent, (observation, _) in shown.items()},
            rewards,
            dict.fromkeys([*agents, "__all__"], True),
            dict.fromkeys([*agents, "__all__"], False),
            {agent: info | {"outcome": dict(outcome)} for agent, (_, info) in shown.items()},
        )

    @property
    def _current_player(self) -> str:
        return self.game.agents[int(self.game.slots["current_player"][0])]

    @abstractmethod
    def start_episode(self, seed: int | None, options: dict[str, Any] | None) -> None: ...

    @abstractmethod
    def play_turn(self, action: object) -> dict[str, Any] | None:
        """Returns the outcome if the action ends the episode."""

    @abstractmethod
    def _show(self, agent: str) -> tuple[Any, dict[str, Any]]:
        """The agent's observation and info."""


class TurnEnv(Rendered, TakingTurns):
    game: TurnGame

    def __init__(self, game: TurnGame) -> None:
        self._slot = OneSlot(game)
        super().__init__(game, lambda: spaces_of(game))

    def start_episode(self, seed: int | None, options: dict[str, Any] | None) -> None:
        self._slot.reset(seed, options)
        self._move = ""

    def play_turn(self, action: object) -> dict[str, Any] | None:
        self._note_move(action)
        return self._slot.step(action)

    def _show(self, agent: str) -> tuple[Array, dict[str, Any]]:
        game = self.game
        view = game.observations if agent == self._current_player else game.view_of(game.agents.index(agent))
        return view[0].copy(), {}
