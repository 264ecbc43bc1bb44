import math

import pytest
import skyrl_gym
from episodes import ENVS, metrics_of, played, snippet
from skyrl_gym.metrics import aggregate_for_environment

from rllib_envs import InputError, trainers


def rollout(row, turns):
    """Makes the calls that SkyRL's generator makes for one row."""
    extras = {key: value for key, value in row.items() if key not in ("prompt", "env_class")}
    with skyrl_gym.make(row["env_class"], env_config={}, extras=extras | {"max_turns": 1}) as env:
        shown, _ = env.init(row["prompt"])
        for place, (observation, reply, reward) in enumerate(turns, 1):
            assert shown == [{"role": "user", "content": observation}]
            step = env.step(reply)
            assert (step["reward"], step["done"]) == (reward, place == len(turns))
            shown = step["observations"]
        return env.get_metrics()


@pytest.mark.parametrize("env_id", ENVS)
def test_episodes_equal_the_envs_own(env_id):
    for row in trainers.dataset_rows(trainers.for_skyrl(env_id), 20):
        turns, outcome = played(env_id, row["seed"])
        assert rollout(row, turns) == metrics_of(outcome)


def test_an_outcome_that_does_not_apply_leaves_the_mean_alone():
    name = trainers.for_skyrl("NegotiationText-v1")
    turns, outcome = played(name, 0)
    refusing = skyrl_gym.make(name, extras={"seed": 0})
    refusing.init([])
    while not refusing.step("No.")["done"]:
        assert refusing.get_metrics() == {"finished": 0}
    means = aggregate_for_environment(
        name, [rollout(trainers.dataset_rows(name)[0], turns), refusing.get_metrics()]
    )
    assert (means["deal"], means["deal_price"]) == (0.5, outcome["deal_price"])
    assert not any(map(math.isnan, means.values()))


def test_a_row_needs_a_seed():
    with pytest.raises(InputError, match="needs a seed"):
        skyrl_gym.make(trainers.for_skyrl("NegotiationText-v1"), extras={})


def test_the_manuals_snippet_runs():
    names = {}
    exec(snippet("SkyRL"), names)
    assert names["env"].get_metrics()["finished"]
