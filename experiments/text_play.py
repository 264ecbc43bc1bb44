"""Playing text episodes for evaluation: a fixed seed each, several at once, with transcripts."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pkgutil import resolve_name
from typing import Any, TextIO, TypeAlias

import numpy as np

from rllib_envs import registry
from rllib_envs.compiled import Array
from rllib_envs.experiments.runs import to_json
from rllib_envs.text.turns import Turn
from rllib_envs.validation import InputError

ENVS_AT_ONCE = 16

# From envs and their turns to replies. Only baselines look at the envs.
TextPlayer: TypeAlias = Callable[[list[Any], list[Turn]], list[Any]]


def function_player(name: str) -> TextPlayer:
    """The player for `module:function`, with the module looked for in the working directory too."""
    from ray.rllib.core.columns import Columns

    from rllib_envs.rllib.noise import ray_output_to
    from rllib_envs.rllib.text import TURNS, TextModule

    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        policy = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load the policy {name!r}: {error}") from None
    if not callable(policy):
        raise InputError(f"the policy {name!r} is not a function")
    with ray_output_to(None):
        module = TextModule(model_config={"policy": policy})
    return lambda _, turns: list(module.forward_inference({TURNS: turns})[Columns.ACTIONS])


class _Episode:
    def __init__(self, env: Any, number: int, seed: int) -> None:
        self.env, self.number = env, number
        self._multi_agent = hasattr(env, "possible_agents")
        self._observations, self._infos = map(self._per_agent, env.reset(seed=seed))
        self.steps: list[dict[str, Any]] = []
        self.outcome: dict[str, Any] | None = None

    def turn(self) -> Turn:
        ((agent, observation),) = self._observations.items()
        history = tuple((step["observation"], step["reply"]) for step in self.steps if step["agent"] == agent)
        return Turn(f"episode-{self.number}", agent, observation, history, self._infos[agent])

    def play(self, turn: Turn, reply: Any) -> None:
        observations, reward, *_, infos = self.env.step({turn.agent: reply} if self._multi_agent else reply)
        self._observations, self._infos = self._per_agent(observations), self._per_agent(infos)
        self.steps.append(
            {"agent": turn.agent, "observation": turn.observation, "reply": reply, "reward": reward}
        )
        self.outcome = next(iter(self._infos.values())).get("outcome")

    def transcript(self) -> str:
        outcome = json.loads(to_json(self.outcome))
        final = self._observations if self._multi_agent else self._observations[None]
        record = {"version": 1, "episode": self.number, "steps": self.steps, "final_observation": final}
        return json.dumps(record | {"outcome": outcome}, default=repr)

    def _per_agent(self, value: Any) -> dict[Any, Any]:
        return dict(value) if self._multi_agent else {None: value}


def _finished_episodes(
    envs: list[Any], player: TextPlayer, episodes: int, first_seed: int
) -> Iterator[_Episode]:
    numbers, running = iter(range(episodes)), list[_Episode]()
    while True:
        while envs and (number := next(numbers, None)) is not None:
            running.append(_Episode(envs.pop(), number, first_seed + number))
        if not running:
            return
        turns = [episode.turn() for episode in running]
        for episode, turn, reply in zip(
            running[:], turns, player([e.env for e in running], turns), strict=True
        ):
            episode.play(turn, reply)
            if episode.outcome is not None:
                yield episode
                running.remove(episode)
                envs.append(episode.env)


def play_texts(
    env_id: str,
    env_config: Mapping[str, Any],
    player: TextPlayer,
    episodes: int,
    first_seed: int,
    transcripts: TextIO | None,
) -> dict[str, Array]:
    envs = [registry.make(env_id, **env_config) for _ in range(min(ENVS_AT_ONCE, episodes))]
    outcomes, clusters = {}, dict[object, int]()
    for episode in _finished_episodes(envs, player, episodes, first_seed):
        cluster = episode.number if episode.env.cluster is None else episode.env.cluster
        outcomes[episode.number] = dict(
            episode.outcome or {}, cluster=clusters.setdefault(cluster, len(clusters))
        )
        if transcripts:
            print(episode.transcript(), file=transcripts, flush=True)
    return {name: np.array([outcomes[number][name] for number in range(episodes)]) for name in outcomes[0]}
