import copy
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from rllib_envs.rllib.compat.restoring import keep_in_checkpoints, set_weights
from rllib_envs.tasks.negotiation.duel_rules import AGENTS
from rllib_envs.tasks.negotiation.matchmaking import SELF_PLAY, Matchmaker, frozen
from rllib_envs.tasks.negotiation.sections import LeagueSettings
from rllib_envs.utils.errors import InputError


class League(RLlibCallback):
    """Freezes past buyers and suppliers for the learners to meet. `add_league` sets a config up for it.

    Once every slot is full, a new copy replaces the one nearest in age to another, so that the league
    goes on spanning the whole run.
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
