"""A turn-based `Game` as an RLlib multi-agent env."""

from typing import Any, TypeAlias

from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rllib_envs.faces import OneSlot, spaces_of
from rllib_envs.game import TurnGame

PerAgent: TypeAlias = dict[str, Any]


class TurnEnv(MultiAgentEnv):
    """Only the agent due to move gets an observation, until the end, when RLlib needs one for each."""

    def __init__(self, game: TurnGame) -> None:
        self.game = game
        self.outcome_schema = game.outcome_schema
        self.agents, self.possible_agents = list(game.agents), list(game.agents)
        self.observation_spaces: PerAgent = {agent: spaces_of(game)[0] for agent in game.agents}
        self.action_spaces: PerAgent = {agent: spaces_of(game)[1] for agent in game.agents}
        self.observation_space = spaces.Dict(self.observation_spaces)
        self.action_space = spaces.Dict(self.action_spaces)
        self._slot = OneSlot(game)
        super().__init__()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[PerAgent, PerAgent]:
        super().reset(seed=seed)
        self._slot.reset(seed, options)
        return {self._mover: self.game.observations[0].copy()}, {self._mover: {}}

    def step(self, actions: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        outcome = self._slot.step(actions.get(self._mover) if isinstance(actions, dict) else None)
        if outcome is None:
            mover = self._mover
            running = {mover: False, "__all__": False}
            return (
                {mover: self.game.observations[0].copy()},
                {mover: 0.0},
                running,
                dict(running),
                {mover: {}},
            )
        agents = self.game.agents
        return (
            {agent: self.game.view_of(index)[0] for index, agent in enumerate(agents)},
            dict(zip(agents, self.game.rewards[0].tolist(), strict=True)),
            dict.fromkeys([*agents, "__all__"], True),
            dict.fromkeys([*agents, "__all__"], False),
            {agent: {"outcome": dict(outcome)} for agent in agents},
        )

    @property
    def _mover(self) -> str:
        return self.game.agents[int(self.game.slots["mover"][0])]
