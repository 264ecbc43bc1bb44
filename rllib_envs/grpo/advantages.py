"""How much better each turn did than the others of its group."""

import collections
import dataclasses
import statistics
from collections.abc import Sequence

import numpy as np

from rllib_envs.grpo.samples import Sample
from rllib_envs.grpo.settings import Training

_EPSILON = 1e-4


@dataclasses.dataclass
class Trajectory:
    """One agent's turns in one episode."""

    group: object  # equal for those that began alike, in the same seat
    samples: list[Sample] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)  # from each turn until the agent's next
    invalid: list[bool] = dataclasses.field(default_factory=list)

    def returns(self, settings: Training) -> list[float]:
        """The discounted return from each turn on, less the penalties for invalid replies."""
        total, totals = 0.0, []
        for reward, invalid in zip(self.rewards[::-1], self.invalid[::-1], strict=True):
            total = reward - (settings.invalid_penalty if invalid else 0.0) + settings.gamma * total
            totals.append(total)
        return totals[::-1]


def set_advantages(trajectories: Sequence[Trajectory], settings: Training) -> float:
    """Gives every sample its advantage, and returns the share of groups whose returns were all equal."""
    groups = collections.defaultdict(list)
    for trajectory in trajectories:
        groups[trajectory.group].append(trajectory)
    ties, samples = 0, [sample for trajectory in trajectories for sample in trajectory.samples]
    for group in groups.values():
        returns = [trajectory.returns(settings) for trajectory in group]
        ties += len({episode[0] for episode in returns}) == 1
        gaps = (
            _by_turn(returns)
            if settings.advantage == "turn"
            else _by_episode(returns, settings.scale_advantages)
        )
        for trajectory, advantages in zip(group, gaps, strict=True):
            for sample, advantage in zip(trajectory.samples, advantages, strict=True):
                sample.advantage = advantage
    if settings.advantage == "turn" and settings.scale_advantages and samples:
        spread = float(np.std([sample.advantage for sample in samples])) + _EPSILON
        for sample in samples:
            sample.advantage /= spread
    return ties / max(len(groups), 1)


def _by_episode(returns: list[list[float]], is_scaled: bool) -> list[list[float]]:
    """Every turn gets its episode's return less the group's mean."""
    totals = [episode[0] for episode in returns]
    mean, spread = statistics.mean(totals), statistics.stdev(totals) if len(totals) > 1 else 0.0
    scale = spread + _EPSILON if is_scaled else 1.0
    return [[(episode[0] - mean) / scale] * len(episode) for episode in returns]


def _by_turn(returns: list[list[float]]) -> list[list[float]]:
    """A turn is compared with the other episodes that reached it or, if none did, with the last that any reached."""
    advantages = []
    for episode in returns:
        gaps, others = [], episode[:1]
        for turn, value in enumerate(episode):
            others = [each[turn] for each in returns if each is not episode and turn < len(each)] or others
            gaps.append(sum(value - other for other in others) / len(others))
        advantages.append(gaps)
    return advantages
