"""An episode of a text env, as RLlib's callbacks and GRPO's advantages need it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rllib_envs.adapters.episodes import Episode
from rllib_envs.core.lifecycle import NoRoom
from rllib_envs.grpo.advantages import Trajectory
from rllib_envs.grpo.policy import SampledReply
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import cause_of

TRAJECTORIES = "trajectories"  # in an RLlib episode's `custom_data`


@contextlib.contextmanager
def naming_env_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, NoRoom):
        raise
    except Exception as error:  # it is the user's code
        raise InputError(f"the env raised {cause_of(error)}") from error


class ModelEpisode(Episode):
    """`logged` has a step for each turn of the `seats`. `tell` is given each callback's name as it falls due."""

    def __init__(
        self,
        env: Any,
        number: int,
        seed: int,
        options: dict[str, Any] | None,
        seats: Sequence[Any],
        tell: Callable[[str, "ModelEpisode"], None],
    ) -> None:
        self.logged, self.replies = SingleAgentEpisode(), list[SampledReply]()
        self._seed, self._seats, self._tell, self._paid = seed, seats, tell, 0.0
        self._turns: dict[
            Any, list[tuple[int, float]]
        ] = {}  # each one's place in `steps`, and the return until it
        with naming_env_errors():
            super().__init__(env, number, seed, options=options)
        self._log()

    def play(self, action: Any) -> None:
        if (agent := self.agent_due) in self._seats and isinstance(action, SampledReply):
            self._turns.setdefault(agent, []).append((len(self.steps), self.returns[agent]))
            self.replies.append(action)
        with naming_env_errors():
            super().play(action)
        if self.failure is None:
            self._log()

    def _log(self) -> None:
        is_over = self.outcome is not None
        if not is_over and self.agent_due not in self._seats:
            return
        agent = self._seats[0] if is_over else self.agent_due
        seen, info = self.observation_of(agent), self.info_of(agent)
        info = {**info, "outcome": self.outcome} if is_over and self.outcome else info
        if not self.logged.is_reset:
            self._tell("on_episode_created", self)
            self.logged.add_env_reset(seen, info)
            self._tell("on_episode_start", self)
        if self.replies or is_over:  # an opponent may end the game before the model's first turn
            paid = sum(self.returns[seat] for seat in self._seats)
            ends = {"terminated": is_over and not self.is_truncated, "truncated": self.is_truncated}
            self.logged.add_env_step(
                seen, str(self.replies[-1]) if self.replies else "", paid - self._paid, info, **ends
            )
            self._paid = paid
            self._tell("on_episode_step", self)
        if is_over:
            self.logged.custom_data[TRAJECTORIES] = [self._trajectory(agent) for agent in self._turns]
            self._tell("on_episode_end", self)

    def _trajectory(self, agent: Any) -> Trajectory:
        places, before = zip(*self._turns[agent], strict=True)
        return Trajectory(
            (self._seed, agent),
            [self.steps[place]["reply"].sample for place in places],
            [
                later - earlier
                for earlier, later in zip(before, [*before[1:], self.returns[agent]], strict=True)
            ],
            [place in self.invalid_steps for place in places],
        )
