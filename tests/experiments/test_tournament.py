import json

import pytest
from support import command

from rllib_envs import InputError
from rllib_envs.experiments import baseline, tournament

DUEL = "NegotiationDuelText-v0"


def mumble(turns):
    return ["well"] * len(turns)


def test_each_policy_gets_its_own_pay_and_its_own_invalid_replies():
    record = tournament(DUEL, ["time_based", mumble, "time_based_soft"], episodes=20)
    buyers, suppliers = (record["seats"][role]["policies"] for role in ("buyer", "supplier"))
    assert list(buyers) == ["time_based", "mumble"] and len(suppliers) == 3  # the soft one only supplies
    assert list(record["overall"]) == ["time_based", "mumble"]
    for rows in (buyers, suppliers):
        assert rows["time_based"]["invalid_replies"] == 0 < rows["time_based"]["replies"]
        assert rows["mumble"]["invalid_replies"] == rows["mumble"]["replies"] > 0
    alone = baseline(DUEL, "time_based", opponent="time_based_soft", episodes=20)["trials"][0]["metrics"]
    assert buyers["time_based"]["against"]["time_based_soft"]["mean"] == pytest.approx(alone["grade_mean"])
    assert suppliers["time_based_soft"]["against"]["time_based"]["mean"] == pytest.approx(
        alone["supplier_utility_mean"]
    )
    best, worst = buyers.values()
    assert best["pay"]["mean"] == pytest.approx(sum(each["mean"] for each in best["against"].values()) / 3)
    gap = worst["minus_best"]
    assert gap["interval"][0] < gap["mean"] == pytest.approx(worst["pay"]["mean"] - best["pay"]["mean"])


def test_the_numeric_duel_gives_the_same_table():
    numeric, text = (
        tournament(env, ["time_based", "accept"], episodes=30, overrides={"env_config.task": "single_issue"})
        for env in ("NegotiationDuel-v0", DUEL)
    )
    for name, row in numeric["overall"].items():
        assert row["pay"]["mean"] == pytest.approx(text["overall"][name]["pay"]["mean"])


@pytest.mark.parametrize(
    ("env", "policies", "settings", "cause"),
    [
        ("NegotiationText-v0", ["accept", "random"], {}, "one agent"),
        (DUEL, ["accept"], {}, "between 2"),
        (DUEL, ["accept", "accept"], {}, "named once"),
        (DUEL, ["accept", "acept"], {}, "did you mean"),
        (DUEL, ["time_based_soft", "time_based_hard"], {}, "cannot fill"),
        (DUEL, ["accept", "random"], {"system": "a"}, "system has no effect"),
    ],
)
def test_a_mistake_is_named(env, policies, settings, cause):
    with pytest.raises(InputError, match=cause):
        tournament(env, policies, episodes=2, **settings)


@pytest.mark.slow
def test_the_command_prints_a_table_for_each_role():
    arguments = "tournament", DUEL, "time_based", "random", "--episodes", 5
    shown = command(*arguments).stdout
    assert all(part in shown for part in ("as buyer", "as supplier", "minus the best", "invalid replies"))
    assert json.loads(command(*arguments, "--json").stdout)["policies"] == ["time_based", "random"]
