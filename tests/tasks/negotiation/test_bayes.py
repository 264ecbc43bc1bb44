import itertools
import json

import numpy as np
import pytest
from support import PUMPS, SCENARIO

from rllib_envs import NotApplicable
from rllib_envs.core.episodes import play_once
from rllib_envs.experiments import baseline
from rllib_envs.registry import spec_of
from rllib_envs.tasks.negotiation.bayes import SHIPPED, bayes, solution_of, solve
from rllib_envs.tasks.negotiation.scenario import load_scenario
from rllib_envs.tasks.negotiation.terms import terms_of

pytestmark = pytest.mark.slow
SMALL = SCENARIO | {"hours": None, "rounds": 3, "tick": 50, "opening": 1300}


def game_of(task, size):
    return spec_of("Negotiation-v0").make_game({"task": task}, size)


def test_it_has_the_values_of_a_separate_prototype_and_earns_them():
    solved, shipped = solve(terms_of(scenario := load_scenario("single_issue"))), solution_of(scenario)
    values = solved["values"]
    assert values == pytest.approx(shipped["values"]), "run: python tests/tasks/negotiation/test_bayes.py"
    assert values[::4] == pytest.approx([0.44898, 0.42986, 0.41184], abs=1e-5)
    summary = baseline("negotiation-single", "bayes", episodes=200_000)
    assert summary["optimum"] == pytest.approx(0.4301, abs=1e-4)
    assert summary["trials"][0]["metrics"]["grade_mean"] == pytest.approx(0.4301, abs=6e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"floor": 1000},
        {"candour": 0.5},
        {"floor": 1000, "candour": 1},
        {"candour": 0},
        {"opening": [1350, 1400]},
        {
            "rounds": 4,
            "tick": 25,
            "reject_factor": 2,
            "firm_factors": [0, 3],
            "candour": [0, 1],
            "generosity": 1.2,
        },
    ],
    ids=str,
)
def test_it_earns_its_value_on_other_scenarios(changes):
    game = game_of(SMALL | changes, 100_000)
    earned = play_once(game, bayes(game), 0)["grade"].mean()
    assert earned == pytest.approx(np.mean(solution_of(game.scenario)["values"]), abs=0.0015)


def test_no_fixed_sequence_of_moves_does_better():
    game = game_of(SMALL | {"rounds": 2}, 4000)
    actions = [np.tile(each, (game.size, 1)) for each in itertools.product(range(3), range(3), range(9))]
    best = max(
        play_once(game, lambda played, pair=pair: np.where(played.slots["round"][:, None], *pair), 0)[
            "grade"
        ].mean()
        for pair in itertools.product(actions[:27], actions)
    )
    assert best - 0.002 < play_once(game, bayes(game), 0)["grade"].mean() < best + 0.05


@pytest.mark.parametrize(
    ("task", "cause"), [(PUMPS, "price alone"), (SCENARIO | {"hours": None}, "too large")]
)
def test_where_it_does_not_apply_it_is_refused_by_name_and_left_out_of_tables(task, cause):
    overrides = {"env_config.task": task, "env_config.suppliers": "script"}
    with pytest.raises(NotApplicable, match=cause):
        baseline("Negotiation-v0", "bayes", overrides=overrides)
    summary = baseline(
        "Negotiation-v0",
        lambda seen: [1, 0, 0, 0, 0][: 3 + 2 * (task is PUMPS)],
        episodes=9,
        overrides=overrides,
    )
    assert summary["optimum"] is None and [*summary["baselines"]] == [
        "random",
        "accept",
        "plain",
        "time_based",
        "oracle",
    ]


if __name__ == "__main__":
    SHIPPED.write_text(
        json.dumps(solve(terms_of(load_scenario("single_issue"))), separators=(",", ":")) + "\n"
    )
