"""Any `Game` as a Gymnasium env or vector env."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from rllib_envs.core.compiled import Array
from rllib_envs.core.game import OBSERVATION_LIMIT, Game, as_choices, require_options, whole_numbers
from rllib_envs.core.lifecycle import no_episode
from rllib_envs.core.outcomes import outcome_text
from rllib_envs.utils.errors import InputError


def spaces_of(game: Game) -> tuple[gym.spaces.Box, gym.Space[Any]]:
    observations = gym.spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, game.observations.shape[1:])
    if not game.action_shape:
        return observations, gym.spaces.Discrete(game.choices[0])
    return observations, gym.spaces.MultiDiscrete(list(game.choices))


def outcome_of(game: Game) -> dict[str, Any]:
    """The first slot's."""
    outcome = dict(zip(game.outcomes.dtype.names or (), game.outcomes.item(0), strict=True))
    for name, values in game.labels.items():
        outcome[name] = values[0]
    return outcome


def in_numbers(observation: Any) -> str:
    return np.array2string(np.asarray(observation), precision=3, suppress_small=True, max_line_width=100)


class Rendered:
    """`render_mode="ansi"` for an env of one slot: its last move, and then its situation or its outcome."""

    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012 - Gymnasium's convention
    render_mode: str | None = None
    narrator: Callable[[Any, Any], tuple[str, str]] | None = None
    game: Game
    _move = ""

    def _note_move(self, action: Any) -> None:
        if self.render_mode:
            space = spaces_of(self.game)[1]
            action = whole_numbers(action, space.shape or ())
            is_told = self.narrator and np.asarray(action, space.dtype)[()] in space
            self._move = f"Move: {self.narrator(self, action)[1] if self.narrator and is_told else action}\n"

    def render(self) -> Any:
        game = self.game
        if not self.render_mode:
            return None
        if game.slots["done"][0]:
            return f"{self._move}Outcome: {outcome_text(outcome_of(game))}"
        any_move = np.zeros(spaces_of(game)[1].shape or (), np.int64)[()]
        return self._move + (
            self.narrator(self, any_move)[0] if self.narrator else in_numbers(game.observations[0])
        )


class OneSlot:
    """A game of one slot, played an episode at a time."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self._actions = np.zeros((1, len(game.choices)), np.int64)
        self._shape = spaces_of(game)[1].shape or ()
        self._running = False

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        if seed is not None:
            self.game.seed(seed)
        self.game.reset(options)
        self._running = True

    def step(self, action: object) -> dict[str, Any] | None:
        """Returns the outcome if the action ends the episode."""
        if not self._running:
            raise no_episode()
        game = self.game
        require_options(game)
        self._actions[0] = whole_numbers(action, self._shape)
        game.step(self._actions)
        if not game.slots["done"][0]:
            return None
        self._running = False
        return outcome_of(game)


class GameEnv(Rendered, gym.Env[Array, Array]):
    def __init__(self, game: Game) -> None:
        self.game = game
        self.outcome_schema = game.outcome_schema
        self.observation_space, self.action_space = spaces_of(game)
        self._slot = OneSlot(game)

    @property
    def cluster(self) -> object:
        """Equal for episodes that are not independent of each other."""
        return self.game.clusters().item(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._slot.reset(seed, options)
        self._move = ""
        return self.game.observations[0].copy(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._note_move(action)
        outcome = self._slot.step(action)
        info = {} if outcome is None else {"outcome": outcome}
        return self.game.observations[0].copy(), self.game.rewards.item(0), outcome is not None, False, info


class GameVectorEnv(gym.vector.VectorEnv[Array, Array, Array]):
    """A native batch, with next-step autoreset.

    With several agents, each row is the view of the agent due to move, `info["mover"]` is that agent's
    index in `possible_agents`, and rewards have one column per agent.
    """

    def __init__(self, game: Game) -> None:
        self.game = game
        self.num_envs = game.size
        self.possible_agents = game.agents
        self.outcome_schema = game.outcome_schema
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP, "render_modes": ["ansi"]}
        self.single_observation_space, self.single_action_space = spaces_of(game)
        self.observation_space = batch_space(self.single_observation_space, game.size)
        self.action_space = batch_space(self.single_action_space, game.size)
        self._mask_names = [f"_{name}" for name in self.outcome_schema]
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if seed is not None:
            self.game.seed(seed)
        self.game.reset(options)
        self._started = True
        return self.game.observations.copy(), self._turn_info()

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        game = self.game
        if not self._started:
            raise no_episode()
        if len(actions) != game.size:
            raise InputError(f"got {len(actions)} actions for {game.size} envs")
        require_options(game)
        game.step(as_choices(actions, game.action_shape))
        done = game.slots["done"].copy()
        info = self._turn_info()
        if done.any():
            info |= {"outcome": self._outcome_info(done), "_outcome": done}
        rewards = game.rewards if len(game.agents) > 1 else game.rewards[:, 0]
        return game.observations.copy(), rewards.copy(), done.copy(), np.zeros(game.size, np.bool_), info

    def render(self) -> Any:
        """Each row's observation. A task's words are for one env at a time."""
        return tuple(map(in_numbers, self.game.observations)) if self.render_mode else None

    @property
    def envs(self) -> NoReturn:
        raise AttributeError(
            "a native batch has no separate envs; for those, leave fast_path out, or pass fast=False"
        )

    def _turn_info(self) -> dict[str, Any]:
        return {"mover": self.game.slots["current_player"].copy()} if len(self.game.agents) > 1 else {}

    def _outcome_info(self, done: Array) -> dict[str, Array]:
        # One flat copy is several times quicker than a copy of each field.
        outcomes = self.game.outcomes.view(np.uint8).copy().view(self.game.outcomes.dtype)
        info = {name: outcomes[name] for name in outcomes.dtype.names or ()}
        for name, values in self.game.labels.items():
            info[name] = values.copy() if values.flags.writeable else values
        return info | dict.fromkeys(self._mask_names, done)
