import copy
import functools
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from rllib_envs.rllib.compat.restoring import keep_in_checkpoints, set_weights
from rllib_envs.rllib.policy_mapping import agent_to_own_module
from rllib_envs.tasks.negotiation.duel_rules import AGENTS
from rllib_envs.tasks.negotiation.families import AGENT
from rllib_envs.tasks.negotiation.matchmaking import SELF_PLAY, Matchmaker, frozen
from rllib_envs.tasks.negotiation.sections import LeagueSettings
from rllib_envs.utils.errors import InputError


class League(RLlibCallback):
    """Freezes past buyers and suppliers for the learners to meet. `add_league` sets a config up for it.

    Once every slot is full, a new copy replaces the one nearest in age to another, so that the league
    goes on spanning the whole run.

    Args:
        **settings: `opponents`, `interval`, `self_play` and `suppliers`, as `add_league` takes them.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = chosen = LeagueSettings.parse(settings, "league")
        opponents = Matchmaker(chosen.opponents, chosen.self_play).frozen_modules()
        self.outcome_schema = {"opponent": (SELF_PLAY, *opponents)}
        self.state: dict[str, Any] = {"frozen_at": [0] * chosen.opponents}  # each slot's env steps

    def on_algorithm_init(self, *, algorithm: Any, **_: Any) -> None:
        if not isinstance(algorithm.config.policy_mapping_fn, Matchmaker):
            raise InputError("League needs its frozen policies; call add_league(config)")
        keep_in_checkpoints(algorithm, "league", self.state)

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
        ages, steps = self.state["frozen_at"], int(result["num_env_steps_sampled_lifetime"])
        result["league"] = {f"slot_{slot}_frozen_at": age for slot, age in enumerate(ages)}
        if steps - max(ages) < self._settings.interval:
            return
        slots = _most_redundant(ages, steps)
        weights = algorithm.learner_group.get_weights(list(AGENTS))
        set_weights(
            algorithm,
            {frozen(agent, slot): copy.deepcopy(weights[agent]) for agent in AGENTS for slot in slots},
        )
        for slot in slots:
            ages[slot] = steps


def _most_redundant(ages: list[int], now: int) -> list[int]:
    """The slots to overwrite. Until there are enough copies to go round, the newest fills the spare ones."""
    spare = [slot for slot, age in enumerate(ages) if age == 0 or age in ages[:slot]]
    if spare:
        return spare
    line = [0, *sorted(ages), now]
    closest = min(range(1, len(ages) + 1), key=lambda place: line[place + 1] - line[place - 1])
    return [ages.index(line[closest])]


def add_league(config: AlgorithmConfig, **settings: Any) -> AlgorithmConfig:
    """Have a duel's learners also meet frozen past copies of each other, and its buyer simulated suppliers.

    Evaluation stays between the two learners.

    Args:
        config: A config for `NegotiationDuel-v0`. It is changed in place, and returned.
        **settings: `opponents`, the frozen copies kept of each side; `interval`, the env steps between
            freezes; `self_play`, the share of episodes between the two learners; and `suppliers`, the env's
            argument in training, which is `agent` and `mixture` by default.
    """
    chosen = LeagueSettings.parse(settings, "league")
    matchmaker = Matchmaker(chosen.opponents, chosen.self_play)
    config.multi_agent(
        policies={*AGENTS, *matchmaker.frozen_modules()},
        policy_mapping_fn=matchmaker,
        policies_to_train=list(AGENTS),
    )
    evaluated = {"suppliers": config.env_config.get("suppliers", AGENT)}
    config.environment(env_config={"suppliers": chosen.suppliers})
    config.evaluation(evaluation_config={"policy_mapping_fn": agent_to_own_module, "env_config": evaluated})
    return config.callbacks([*force_list(config.callbacks_class), functools.partial(League, **dict(chosen))])
