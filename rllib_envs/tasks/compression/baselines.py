"""The compression baselines by name. Those that are fitted see only the training split."""

from collections.abc import Callable

import numpy as np

from rllib_envs.core.compiled import Array, compiled
from rllib_envs.core.game import Player, random_player
from rllib_envs.tasks.compression import pipelines, scoring
from rllib_envs.tasks.compression.game import Compression
from rllib_envs.tasks.compression.pool import MAX_BUDGET, MIN_BUDGET

# Fine enough that a band's lower edge is within 4.5% of any budget in it.
_BUDGET_EDGES = np.geomspace(MIN_BUDGET, MAX_BUDGET, 81)


def best_constant(game: Compression) -> Player:
    """The same two pipelines in every episode."""
    first, second = np.unravel_index(_pair_scores(game).sum(axis=0).argmax(), (len(pipelines.PARTS),) * 2)
    return lambda played: pipelines.PARTS[np.where(played.slots["attempts"] == 0, first, second)]


def best_per_budget(game: Compression) -> Player:
    """Two pipelines for each narrow band of budgets, whatever the text."""
    scores = _pair_scores(game)
    pairs = np.array(np.unravel_index(scores.reshape(len(scores), -1).argmax(axis=1), scores.shape[1:]))

    def play(played: Compression) -> Array:
        band = np.searchsorted(_BUDGET_EDGES[1:-1], played.slots["budget"], side="right")
        return np.asarray(pipelines.PARTS[pairs[np.minimum(played.slots["attempts"], 1), band]])

    return play


def oracle(game: Compression) -> Player:
    """The best affordable pipeline, found by trying them all."""
    return lambda played: pipelines.PARTS[played.affordable_scores(played.slots).argmax(axis=1)]


def _pair_scores(game: Compression) -> Array:
    """The table has the mean training score of every pair of attempts, in each band of budgets."""
    texts = game.texts_in("train")
    return _mean_pair_scores(game.all_scores(texts), np.log(game.pool.costs[texts]), np.log(_BUDGET_EDGES))


@compiled
def _mean_pair_scores(scores: Array, log_costs: Array, log_edges: Array) -> Array:
    texts, count = scores.shape
    means = np.zeros((len(log_edges) - 1, count, count))
    for band in range(len(means)):
        low, high = log_edges[band], log_edges[band + 1]
        # Budgets are log-uniform, so this is the exact chance that one in the band affords the pipeline.
        chances = np.clip((high - log_costs) / (high - low), 0.0, 1.0)
        for text in range(texts):
            chance, score = chances[text], scores[text]
            alone = chance * score + (1 - chance) * scoring.PENALTY
            for first in range(count):
                for second in range(first + 1):
                    paid_twice = min(chance[first], chance[second]) * min(score[first], score[second])
                    means[band, first, second] += (alone[first] + alone[second] - paid_twice) / texts
        for first in range(count):
            means[band, first, first + 1 :] = -np.inf  # order does not matter
    return means


BASELINES: dict[str, Callable[[Compression], Player]] = {
    "random": random_player,
    "best_constant": best_constant,
    "best_per_budget": best_per_budget,
    "oracle": oracle,
}
