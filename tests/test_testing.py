"""The kit for users' own tests, and the checks that `eval` makes for CI."""

import dataclasses
import json

import gymnasium as gym
import numpy as np
import pytest
from support import Countdown, Unsound
from typer.testing import CliRunner

from rllib_envs import InputError, Metric, make, registry
from rllib_envs.experiments import baseline, cli
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.testing import assert_score, check_env, check_task


class Changed(gym.Wrapper):
    """A sound env, with the result of each step changed."""

    def __init__(self, change):
        super().__init__(Countdown())
        self.change = change

    def step(self, action):
        return self.change(*super().step(action))


def with_outcome(change):
    return Changed(lambda *step: (*step[:4], step[4] and {"outcome": change(step[4]["outcome"])}))


class Reseeded(Countdown):
    def __init__(self, own_seed):
        super().__init__()
        self.own_seed = own_seed

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=self.own_seed)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Unsound({"fault": "key"}), "declares 'long', and .* lacks it; it has 'lnog'"),
        (Unsound({"fault": "kind"}), "declares 'long' as a boolean"),
        (Unsound({"fault": "silence"}), "ended without"),
        (Unsound({"fault": "outcome"}), "'length'. is infinite"),
        (Unsound({"fault": "reward"}), "reward"),
        (Unsound({"fault": "observation"}), "observation at step 3 is outside its space"),
        (with_outcome(lambda outcome: [1]), "must be a flat dict"),
        (
            with_outcome(lambda outcome: {"parts": {"a": 1}}),
            "'parts'. must be a boolean, a number or a string",
        ),
        (with_outcome(lambda outcome: {outcome["parity"]: 1}), "only some outcomes have even, odd"),
        (Reseeded(None), "the seed is ignored: reset.seed=99."),
        (Reseeded(0), "the seed is ignored: every seed gives the same episode"),
        (Changed(lambda seen, _, *rest: (seen, np.random.random(), *rest)), "the seed is ignored"),
        (Changed(lambda seen, *rest: (seen.astype(float), *rest)), "outside its space.* of type float64"),
        (Changed(lambda seen, *_: (seen * 0, 0.0, False, False, {})), "did not end within 500 steps"),
        (Changed(lambda *_: 1 / 0), "Countdown: ZeroDivisionError"),
    ],
)
def test_check_env_names_each_fault(env, cause):
    with pytest.raises(AssertionError, match=cause):
        check_env(env, max_steps=500)


def test_check_env_passes_sound_envs_with_or_without_chance_or_outcomes():
    for env in (
        Countdown(),
        Unsound({"fault": "absent"}),
        "CartPole-v1",
        gym.make("FrozenLake-v1", is_slippery=False),
    ):
        assert check_env(env) is None


@pytest.mark.slow
def test_check_env_looks_at_each_agents_observation():
    env = make("NegotiationDuel-v0")
    env.observation_spaces["supplier"] = gym.spaces.Box(0, 1e-9, env.observation_spaces["buyer"].shape)
    with pytest.raises(AssertionError, match="supplier's observation at step 1 is outside"):
        check_env(env)


class Unbatched(Negotiation):
    def step(self, actions):
        super().step(actions)
        self.rewards += self.slots["done"].sum()


ACCEPTING = {"accept": lambda _: lambda game: np.tile([1, 0, 0], (game.size, 1))}
MISSHAPEN = {"short": lambda _: lambda game: np.zeros(game.size)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"metrics": [Metric("garde")]}, "unknown outcome 'garde'; did you mean 'grade'"),
        ({"charts": "absent:charts"}, "cannot load Negotiation-v0's charts"),
        ({"charts": "math:sqrt"}, "TypeError"),
        ({"default_preset": "absent"}, "no preset absent"),
        ({"bound": 0.01}, "the baseline accept: its grade is .* beyond the bound"),
        ({"baselines": f"{__name__}:MISSHAPEN"}, "the baseline short: .* actions of shape"),
        ({"game": f"{__name__}:Unbatched"}, "differs between a batch and a game of its own"),
    ],
)
def test_check_task_names_each_fault(change, cause, monkeypatch):
    spec = dataclasses.replace(
        registry.spec_of("Negotiation-v0"), **{"baselines": f"{__name__}:ACCEPTING"} | change
    )
    monkeypatch.setitem(registry.specs(), spec.id, spec)
    with pytest.raises(AssertionError, match=cause):
        check_task(spec.id, episodes=3)


def test_check_task_names_a_task_that_is_not_installed():
    with pytest.raises(AssertionError, match="did you mean 'negotiation'"):
        check_task("negotation")


def balance(observation):
    return int(observation[2] + observation[3] > 0)


def test_a_score_is_asserted_by_its_mean_and_a_win_by_its_interval():
    summary = baseline("CartPole-v1", balance, episodes=10, against=balance)
    score = summary["over_seeds"]["metrics"]["episode_return_mean"]
    assert_score(summary, at_least=score, beats="random")
    with pytest.raises(AssertionError, match=r"return is .*, which is below 501"):
        assert_score(summary, at_least=501)
    with pytest.raises(AssertionError, match="does not beat balance"):
        assert_score(summary, beats=["random", "balance"])
    with pytest.raises(InputError, match="did you mean 'random'"):
        assert_score(summary, beats="randm")
    with pytest.raises(InputError, match="nothing to check"):
        assert_score(summary)


@pytest.mark.slow
def test_a_run_is_asserted_against_baselines_and_its_own_checkpoints(stored_run):
    assert_score(stored_run, at_least=0.1, beats="accept", episodes=500)
    for rival in ("oracle", stored_run):
        with pytest.raises(AssertionError, match="does not beat"):
            assert_score(stored_run, beats=rival, episodes=500)


@pytest.mark.parametrize(
    ("policy", "flags", "complaint"),
    [
        ("time_based", "--fail-under 0.3 --against accept", None),
        ("time_based", "--against time_based", None),
        ("accept", "--fail-under 0.3", "which is below 0.3"),
        ("accept", "--against time_based", "worse than time_based, by a paired difference of -0.2"),
    ],
)
def test_eval_exits_with_1_below_a_score_or_behind_a_rival(policy, flags, complaint):
    done = CliRunner().invoke(cli.app, f"eval Negotiation-v0 --policy {policy} --episodes 300 --json {flags}")
    assert done.exit_code == bool(complaint) and (complaint or "") in done.stderr
    assert json.loads(done.stdout)["episodes"] == 300
