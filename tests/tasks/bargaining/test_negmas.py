"""The negotiator and the tournament, against the real NegMAS."""

import itertools
import json
import shutil

import numpy as np
import pytest
from negmas import ResponseType, make_issue, make_os
from negmas.inout import Scenario
from negmas.preferences import LinearAdditiveUtilityFunction, MappingUtilityFunction
from negmas.sao import SAOMechanism, SAONegotiator

from rllib_envs import InputError
from rllib_envs.bargaining import negotiator
from rllib_envs.core.episodes import play_once
from rllib_envs.experiments import cli, load_seeds, ppo_config, report
from rllib_envs.registry import spec_of
from rllib_envs.tasks.bargaining import encoding, field

pytestmark = pytest.mark.slow


class Scripted(SAONegotiator):
    """Makes these offers in turn, and accepts once they run out."""

    def __init__(self, offers):
        super().__init__()
        self.offers = iter(offers)
        self.next = next(self.offers, None)

    def respond(self, state, source=None):
        return ResponseType.REJECT_OFFER if self.next else ResponseType.ACCEPT_OFFER

    def propose(self, state, dest=None):
        offer, self.next = self.next, next(self.offers, None)
        return offer


def session(ours, theirs, space, ufun, opens=True, **limits):
    mechanism = SAOMechanism(outcome_space=space, **limits)
    for agent in (ours, theirs) if opens else (theirs, ours):
        mechanism.add(agent, ufun=ufun if agent is ours else None)
    return mechanism.run(), [offer for who, offer in mechanism.trace if who == ours.id]


def haggling(values=11, reserved=0.0, worth=lambda outcome: outcome[0]):
    space = make_os([make_issue(values, "price")])
    return space, MappingUtilityFunction(worth, outcome_space=space, reserved_value=reserved)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (250, -1000)])
def test_given_the_same_offers_the_env_and_the_negotiator_make_the_same_moves(scale, offset):
    weights, seen, endings = np.random.default_rng(0).normal(size=(2, encoding.SIZE)), [], set()

    def policy(observation):
        seen.append(observation.copy())
        level, style = weights @ observation.ravel()
        return np.array(
            [
                int(10.5 + 10 * np.sin(level) ** 2) if observation.flat[0] < 1 else int(level) % 21,
                int(style) % 4,
            ]
        )

    for seed in range(30):
        game = spec_of("Bargaining-v0").make_game({}, 1)
        seen.clear()
        play_once(game, lambda game: policy(game.observations[0]), seed)
        slot, domain, in_env = game.slots[0], game.domains[0], np.array(seen)
        sizes, opener = domain["sizes"][: domain["issues"]].tolist(), slot["opener"]
        offers = [tuple(map(int, np.unravel_index(each, sizes))) for each in game.offers[0, : slot["turn"]]]
        space = make_os([make_issue(size) for size in sizes])
        ufun = MappingUtilityFunction(
            lambda outcome, worth=domain["worth"][0]: (
                offset + scale * worth[range(len(outcome)), outcome].sum()
            ),
            outcome_space=space,
            reserved_value=offset + scale * domain["reserved"][0],
        )
        ours, theirs = (
            negotiator(policy),
            Scripted(offers[1 - opener :: 2] + ([] if slot["agreed"] else offers[:1])),
        )
        state, made = session(ours, theirs, space, ufun, opener == 0, n_steps=int(slot["deadline"]))
        assert made[: len(offers[opener::2])] == offers[opener::2]
        assert state.agreement == (offers[-1] if slot["agreed"] else None)
        np.testing.assert_allclose(seen[-len(in_env) :], in_env, atol=1e-5)
        endings.add((slot["agreed"], (opener + slot["turn"]) % 2))
    assert len(endings) == 4


@pytest.mark.parametrize("opens", [True, False])
@pytest.mark.parametrize(
    "limits",
    [
        {"n_steps": 2},
        {"time_limit": 1.0},
        {"n_steps": 9, "time_limit": 60},
        {"n_steps": 7, "one_offer_per_step": True},
    ],
)
def test_it_holds_out_and_then_settles_under_any_kind_of_deadline(limits, opens):
    class Stubborn(Scripted):
        def respond(self, state, source=None):
            return ResponseType.ACCEPT_OFFER if state.current_offer == (3,) else ResponseType.REJECT_OFFER

    state, made = session(
        negotiator("Boulware"), Stubborn(itertools.repeat((3,))), *haggling(), opens, **limits
    )
    assert state.agreement == (3,) and made[0] == (10,)


@pytest.mark.parametrize(
    ("reserved", "offer", "agreement"),
    [(4, (3,), None), (11, (10,), None), (-np.inf, (0,), (0,)), (0, (99,), None), (0, ("junk", 1), None)],
)
def test_it_takes_only_a_real_outcome_that_beats_no_deal(reserved, offer, agreement):
    state, made = session(
        negotiator("conceder"), Scripted(itertools.repeat(offer)), *haggling(11, reserved), False, n_steps=8
    )
    assert state.agreement == agreement and all(each >= (reserved,) for each in made)


@pytest.mark.parametrize(("values", "offer"), [((0.0, 1.0), (0.123456,)), ((0, 10**9), (123_456,))])
def test_a_range_is_played_on_a_grid_and_an_offer_between_its_points_is_taken(values, offer):
    state, made = session(
        negotiator("linear"), Scripted(itertools.repeat(offer)), *haggling(values), False, n_steps=30
    )
    assert state.agreement == offer and made[0][0] > 0.9 * values[1] and len(set(made)) > 5


def test_what_it_cannot_play_is_refused_by_name(shared_data):
    huge = make_os([make_issue(list("abcdefghij")) for _ in range(12)])
    discounted = Scenario.load(shared_data / "anac/y2011/Laptop")
    for cause, space, ufun, limits in [
        ("too large", huge, MappingUtilityFunction(len, outcome_space=huge), {"n_steps": 9}),
        ("discount", discounted.outcome_space, discounted.ufuns[0], {"n_steps": 9}),
        ("no deadline", *haggling(), {}),
        ("needs a utility function", haggling()[0], None, {"n_steps": 9}),
    ]:
        with pytest.raises(InputError, match=cause):
            SAOMechanism(outcome_space=space, **limits).add(negotiator("schedule"), ufun=ufun)
    with pytest.raises(InputError, match="did you mean 'schedule'"):
        negotiator("shedule")


def test_a_run_of_another_task_is_refused(stored_run):
    with pytest.raises(InputError, match="a negotiator needs Bargaining-v0"):
        negotiator(load_seeds(stored_run, trust=True)[0])


def anac(capsys, out, *arguments):
    with pytest.raises(SystemExit, match="0"):
        cli.app(["anac", *map(str, arguments), "--out", str(out)])
    return capsys.readouterr().out, json.loads((out / "results.json").read_text())


@pytest.fixture
def purchase(tmp_path):
    """Written by NegMAS, in YAML. The profiles are in dollars, and opposed."""
    space = make_os(
        [make_issue(["low", "fair", "high"], "price"), make_issue(["soon", "late"], "delivery")], name="buy"
    )
    ufuns = [
        LinearAdditiveUtilityFunction(
            [dict(zip(("low", "fair", "high"), prices, strict=True)), {"soon": soon, "late": 20 - soon}],
            outcome_space=space,
            reserved_value=10,
            name=name,
        )
        for name, prices, soon in (("buyer", (80, 50, 0), 20), ("seller", (0, 50, 80), 0))
    ]
    Scenario(space, ufuns).dumpas(tmp_path / "domains/buy", "yml", plot_extension=None)
    return tmp_path / "domains"


def test_an_opponent_that_raises_or_hangs_is_counted_and_the_tournament_goes_on(purchase, tmp_path, capsys):
    names = ["negmas_agents:Raises", "negmas_agents:Hangs", "boulwareagent"]
    options = [f"--opponent={name}" for name in names]
    text, record = anac(capsys, tmp_path / "out", "linear", purchase, "--rounds=6", "--timeout=1", *options)
    by_opponent, _, failures, _ = record["charts"]
    rows = {row[0]: row[1:3] for row in by_opponent["rows"]}
    assert rows[names[0]] == rows[names[1]] == ["0.100", "0.0%"] and rows["BoulwareAgent"][1] == "100.0%"
    assert {row[0] for row in failures["rows"]} == set(names[:2]) and [
        names[1],
        "hung for 1 s",
        "2",
    ] in failures["rows"]
    assert record["evaluation"]["over_seeds"]["metrics"]["failed_rate"] == pytest.approx(2 / 3)
    assert "KeyError" in text and "\x1b" not in text


def test_bad_folders_are_refused_before_anything_is_played(purchase, tmp_path, capsys):
    with pytest.raises(InputError, match="already exists"):
        anac(capsys, purchase, "linear", purchase)
    next(purchase.glob("buy/seller*")).unlink()
    for folder, cause in ((tmp_path / "absent", "is not a folder"), (purchase, "two profiles")):
        with pytest.raises(InputError, match=cause):
            anac(capsys, tmp_path / "out", "linear", folder, "--opponent=Atlas3")
    assert not (tmp_path / "out").exists()


def test_a_trained_policy_meets_the_field_and_the_same_sessions_repeat(
    ray_cluster, shared_data, tmp_path, capsys
):
    algorithm = ppo_config("Bargaining-v0").debugging(seed=0).build_algo()
    result = algorithm.train()
    assert (
        result["score"] == result["evaluation"]["env_runners"]["bargaining"]["utility_mean"] > 0.45
    )  # after one batch
    algorithm.save_to_path(tmp_path / "run")
    algorithm.stop()
    for name in ("y2011/Laptop", "y2012/BarterA"):
        shutil.copytree(shared_data / "anac" / name, tmp_path / "domains" / name)
    options = [tmp_path / "domains", "--rounds=10", "--opponent=Atlas3", "--opponent=PonPokoAgent"]
    text, record = anac(capsys, tmp_path / "first", tmp_path / "run", *options)
    _, again = anac(capsys, tmp_path / "second", "schedule", *options)
    first, second = record["evaluation"], again["evaluation"]
    assert first["episodes"] == 16 and "of 3" in text
    assert first["baselines"] == second["baselines"] | {"schedule": first["baselines"]["schedule"]}
    assert first["baselines"]["schedule"]["metrics"] == second["trials"][0]["metrics"]
    both = report([tmp_path / name / "results.json" for name in ("first", "second")], tmp_path / "both.md")
    assert "PonPokoAgent" in both.read_text()


def test_each_of_the_twelve_plays(purchase):
    (domain,) = field.domains_in(purchase)
    ours = field.Entrant("ours", lambda: negotiator("conceder"), is_ours=True)
    played = [domain.play((ours, field.agent_named(name), 0), 10, 60) for name in field.FIELD]
    assert [each.culprit for each in played] == [None] * 12 and any(each.agreement for each in played)
