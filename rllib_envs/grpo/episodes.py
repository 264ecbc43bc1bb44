"""An episode of a text env, as RLlib's callbacks and GRPO's advantages need it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import gymnasium as gym
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rllib_envs.adapters.episodes import Episode
from rllib_envs.core.lifecycle import NoRoom
from rllib_envs.core.policy import Agent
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
    """An episode that keeps an RLlib episode, `logged`, with a step for each turn of the `seats`.

    `notify` is called with the name of each of RLlib's episode callbacks, as it falls due.
    """

    def __init__(
        self,
        env: gym.Env[str, object],
        number: int,
        seed: int,
        options: dict[str, object] | None,
        seats: Sequence[Agent],
        notify: Callable[[str, "ModelEpisode"], None],
    ) -> None:
        self.logged, self.replies = SingleAgentEpisode(), list[SampledReply]()
        self._seed, self._seats, self._notify, self._paid = seed, seats, notify, 0.0
        # For each of an agent's turns, its place in `steps` and the agent's return until then.
        self._turns: dict[Agent, list[tuple[int, float]]] = {}
        with naming_env_errors():
            super().__init__(env, number, seed, options=options)
        self._log()

    def play(self, action: object) -> None:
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
            self._notify("on_episode_created", self)
            self.logged.add_env_reset(seen, info)
            self._notify("on_episode_start", self)
        if self.replies or is_over:  # an opponent may end the game before the model's first turn
            paid = sum(self.returns[seat] for seat in self._seats)
            ends = {"terminated": is_over and not self.is_truncated, "truncated": self.is_truncated}
            self.logged.add_env_step(
                seen, str(self.replies[-1]) if self.replies else "", paid - self._paid, info, **ends
            )
            self._paid = paid
            self._notify("on_episode_step", self)
        if is_over:
            self.logged.custom_data[TRAJECTORIES] = [self._trajectory(agent) for agent in self._turns]
            self._notify("on_episode_end", self)

    def _trajectory(self, agent: Agent) -> Trajectory:
        places, before = zip(*self._turns[agent], strict=True)
        return Trajectory(
            (self._seed, agent),
            [self.steps[place]["reply"].sample for place in places],
            [
                later - earlier
                for earlier, later in zip(before, [*before[1:], self.returns[agent]], strict=True)
            ],
            [place in self.invalid_steps or self.steps[place]["reply"].is_cut_off for place in places],
            [self.steps[place]["observation"] for place in places],
        )
