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
    observations: list[str] = dataclasses.field(default_factory=list)

    def returns(self, gamma: float, invalid_penalty: float) -> list[float]:
        """The discounted return from each turn on, less the penalties for invalid replies."""
        total, totals = 0.0, []
        for reward, invalid in zip(self.rewards[::-1], self.invalid[::-1], strict=True):
            total = reward - (invalid_penalty if invalid else 0.0) + gamma * total
            totals.append(total)
        return totals[::-1]


def set_advantages(trajectories: Sequence[Trajectory], settings: Training) -> float:
    """Gives every sample its advantage, and returns the share of groups whose returns were all equal."""
    groups = collections.defaultdict(list)
    for trajectory in trajectories:
        groups[trajectory.group].append(trajectory)
    ties, samples = 0, [sample for trajectory in trajectories for sample in trajectory.samples]
    for number, group in enumerate(groups.values()):
        returns = [trajectory.returns(settings.gamma, settings.invalid_penalty) for trajectory in group]
        ties += len({episode[0] for episode in returns}) == 1
        gaps = _by_turn(returns) if settings.advantage == "turn" else _by_episode(group, settings)
        for trajectory, advantages in zip(group, gaps, strict=True):
            for sample, advantage in zip(trajectory.samples, advantages, strict=True):
                sample.advantage, sample.group = advantage, number
        if settings.advantage == "gigpo":
            _add_by_observation(group, returns, settings.scale_advantages)
    if settings.advantage == "turn" and settings.scale_advantages and samples:
        spread = float(np.std([sample.advantage for sample in samples])) + _EPSILON
        for sample in samples:
            sample.advantage /= spread
    return ties / max(len(groups), 1)


def _centred(values: Sequence[float], is_scaled: bool) -> list[float]:
    mean, spread = statistics.mean(values), statistics.stdev(values) if len(values) > 1 else 0.0
    return [(value - mean) / (spread + _EPSILON if is_scaled else 1.0) for value in values]


def _by_episode(group: Sequence[Trajectory], settings: Training) -> list[list[float]]:
    """Every turn gets its episode's undiscounted return less the group's mean."""
    totals = [trajectory.returns(1.0, settings.invalid_penalty)[0] for trajectory in group]
    gaps = _centred(totals, settings.scale_advantages)
    return [[gap] * len(trajectory.samples) for gap, trajectory in zip(gaps, group, strict=True)]


def _add_by_observation(group: Sequence[Trajectory], returns: list[list[float]], is_scaled: bool) -> None:
    """A turn is compared with all of the group's turns that were shown the same, at whatever step."""
    alike = collections.defaultdict[str, list[tuple[Sample, float]]](list)
    for trajectory, values in zip(group, returns, strict=True):
        for seen, sample, value in zip(trajectory.observations, trajectory.samples, values, strict=True):
            alike[seen].append((sample, value))
    for turns in alike.values():
        for (sample, _), gap in zip(turns, _centred([value for _, value in turns], is_scaled), strict=True):
            sample.advantage += gap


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
