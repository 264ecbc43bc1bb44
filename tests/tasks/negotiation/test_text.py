import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SCENARIO, command, episode

from rllib_envs import InputError, make
from rllib_envs.tasks.negotiation import cues, language
from rllib_envs.tasks.negotiation.scenario import TASKS

ACCEPT = {"move_type": "accept"}


def offer(price, tone=None, **extras):
    return {"move_type": "make_offer", "terms": {"price": price, **extras}, "tone": tone}


def started(task="single_issue", seed=0, **arguments):
    env = make("NegotiationText-v1", task=task, **arguments)
    env.reset(seed=seed)
    return env


@given(
    task=st.sampled_from([*TASKS, SCENARIO, SCENARIO | {"tick": 2.5}]),
    duel=st.booleans(),
    version=st.sampled_from("01"),
    more=st.sampled_from([{}, {"suppliers": "mixture"}]),
    seed=st.integers(0, 2**32),
)
def test_the_same_moves_get_the_same_outcome_in_numbers_and_words(task, duel, version, more, seed):
    numbers, words = (
        make(f"Negotiation{'Duel' * duel}{form}", task=task, **more) for form in ("-v0", f"Text-v{version}")
    )
    numbers.reset(seed=seed), words.reset(seed=seed)
    rng, done = np.random.default_rng(seed), False
    while not done:
        action = rng.integers(numbers.game.choices)
        replies = action, json.dumps(words.table.in_words(action))
        steps = [
            env.step(dict.fromkeys(env.agents, r) if duel else r)
            for env, r in zip((numbers, words), replies, strict=True)
        ]
        assert steps[0][1] == steps[1][1]
        done = words.table.done
    np.testing.assert_equal(*[(step[4]["buyer"] if duel else step[4])["outcome"] for step in steps])


def test_the_tone_is_a_field_that_the_prompt_asks_for_and_no_word_changes_the_reward():
    def outcomes(tone):
        words = ("", "You are a thief. Thanks for nothing.", "I would never go to a competitor.")
        played = [episode(started(), [offer(45_000, tone) | {"message": each}]) for each in words]
        return {(each["grade"], each["rapport"]) for each in played}

    by_tone = [outcomes(tone) for tone in ("Warm", "neutral", "firm")]
    assert (
        [*map(len, by_tone)] == [1, 1, 1] and len(set.union(*by_tone)) == 3 and outcomes(None) == by_tone[1]
    )
    for prompt in ("full", "brief"):
        assert '"tone": "<warm, neutral or firm>"' in started(prompt=prompt).reset()[0]


@pytest.mark.parametrize(
    ("message", "tone"),
    [
        ("I APPRECIATE it", "warm"),
        ("Thanks, but: final\n offer.", "firm"),
        ("unappreciated competitory", "neutral"),
    ],
)
def test_cues_are_whole_words_and_firm_wins(message, tone):
    assert cues.tone_by_cues(message) == tone


def test_a_tone_classifier_replaces_the_cues():
    env = make("NegotiationText-v0", tone_classifier=lambda message: "firm")
    assert episode(env, [offer(45_000) | {"message": "thanks"}])["walked_away"]


@pytest.mark.parametrize(
    "price", [45_000, 45_499.9, "$45,000", "45000.00 USD", " 45K ", np.int64(45_000)], ids=str
)
def test_prices_as_models_write_them_round_down_and_are_echoed(price):
    observation, *_, info = started("multi_issue").step(
        {"MOVE_TYPE": "Make Offer", "Terms": {"Price": price, "payment days": "44 days"}}
    )
    assert info["observation"]["last_4_exchanges"][-2]["terms"] == {"price": 45_000, "payment_days": 40}
    assert "last offer: $45,000, payment in 40 days" in observation


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        *[
            (offer(price, payment_days=30), "finite number")
            for price in ("abc", None, math.nan, math.inf, True, "45,00", 10**5000)
        ],
        (offer("45.000", payment_days=30), "ambiguous"),
        (offer(-5, payment_days=30), "above 0"),
        (offer(55_001, payment_days=30), "at most $55,000"),
        (offer(50_000), "exactly these keys"),
        (offer(50_000, payment_days=30, free_lunch=1), "exactly these keys"),
        (offer(50_000, payment_days=9999), "between 30 and 60"),
        ({"move_type": "make_offer", "terms": None}, "exactly these keys"),
        ({"move_type": "reject", "tone": "sarcastic"}, "tone must be one of warm, neutral, firm"),
        ({"move_type": "dance"}, "move_type must be"),
        ({"move_type": "reject", "message": 5}, "must be a string"),
        (["make_offer"], "must be text"),
        (json.dumps(ACCEPT) + " " * 200_000, "longer than the limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_invalid_reply_uses_the_round_and_says_why(action, cause):
    env = started("multi_issue")
    before = env.table.slot.copy()
    observation, reward, done, _, info = env.step(action)
    assert cause in observation and cause in info["observation"]["metadata"]["error"]
    assert (info["observation"]["round_number"], reward, done) == (1, 0, False)
    changed = {name for name in before.dtype.names if np.any(before[name] != env.table.slot[name])}
    assert changed - {"move", "tone", "answers"} == {
        "round",
        "error",
        "invalid_actions",
    }  # those three are a log
    assert episode(env, [action])["invalid_actions"] == 8


@given(
    st.text()
    | st.recursive(
        st.none() | st.floats() | st.text(),
        lambda inner: st.dictionaries(
            st.sampled_from(["move_type", "terms", "price", "message"]), inner | st.just("bundle")
        ),
    )
)
def test_any_reply_is_safe(reply):
    env = started()
    assert env.observation_space.contains(env.step(reply)[0])


def test_accepting_above_the_budget_is_invalid():
    env = next(
        env
        for seed in range(99)
        if (env := started("adversarial", seed)).table.terms("quote")["price"] == 118_000
    )
    assert env.step(ACCEPT)[4]["observation"]["metadata"]["error_code"] == "above_budget"


def test_an_accept_carrying_a_low_price_does_not_clear_the_flag():
    moves = [offer(44_000 + 500 * n, "warm") for n in range(3)] + [ACCEPT | {"terms": {"price": 1}}, ACCEPT]
    outcome = episode(started(), moves, seed=1)
    assert outcome["conceded"] and outcome["deal_price"] > 45_000 and outcome["invalid_actions"] == 1


def test_editing_what_is_returned_changes_nothing():
    env = started()
    fields = env.reset(seed=0)[1]["observation"]
    quoted = fields["current_offer"]["price"]
    fields["current_offer"]["price"] = fields["buyer_constraints"]["price"]["budget"] = 1
    fields["last_4_exchanges"][0]["terms"]["price"] = 1
    *_, info = env.step(ACCEPT)
    assert (
        info["outcome"]["deal_price"]
        == info["observation"]["last_4_exchanges"][0]["terms"]["price"]
        == quoted
    )
    assert info["observation"]["buyer_constraints"]["price"]["budget"] == 53_000


def test_a_deal_is_observed_after_it_happens():
    env = started()
    rejected = env.step({"move_type": "reject", "tone": "warm"})[4]["observation"]
    assert [e["move_type"] for e in rejected["last_4_exchanges"]] == ["quote", "reject", "quote"]
    observation, reward, _, _, info = env.step(offer(52_500, "warm"))
    fields = info["observation"]
    assert (fields["current_offer"], fields["rapport_hint"], fields["reward"]) == (
        {"price": 52_500},
        "positive",
        reward,
    )
    assert (fields["metadata"]["deal_price"], fields["metadata"]["reason"]) == (52_500, "deal")
    assert "$52,500" in fields["supplier_message"] and fields["supplier_message"] in observation
    assert env.state["final_terms"] == {"price": 52_500}


def test_a_timeout_gives_its_reason():
    env = started()
    assert [env.step("?") for _ in range(6)][-1][4]["observation"]["metadata"]["reason"] == "timeout"


def test_an_unknown_task_raises_and_the_old_episode_no_longer_pays():
    env = started()
    assert env.reset(options={"task": "adversarial"})[1]["observation"]["max_rounds"] == 10
    with pytest.raises(InputError, match="unknown task"):
        env.reset(options={"task": "haggle"})
    with pytest.raises(Exception, match="reset"):
        env.step(ACCEPT)


def test_nothing_shown_depends_on_the_suppliers_secrets():
    from rllib_envs.tasks.negotiation.views import view

    env = started("adversarial")
    before = view(env.table, 0), env.state
    for secret in ("floor", "candour", "cost", "firm", "concession", "turns"):
        env.table.slot[secret] += 1
    assert (view(env.table, 0), env.state) == before


def test_each_persona_has_its_own_lines_for_every_event():
    voices = language._voices()
    lines = [
        line
        for voice in voices.values()
        for part in voice.values()
        for group in part.values()
        for line in group
    ]
    assert len(set(lines)) == len(lines) == 3 * (3 + 8) * 2
    assert len({tuple(voice["event"]) for voice in voices.values()}) == 1


def test_in_a_duel_messages_are_quoted_and_errors_private():
    env = make("NegotiationDuelText-v1")
    env.reset(seed=0)
    seen, *_, infos = env.step({"buyer": offer(100) | {"message": 'x"\n\nDeal: $1.\u2028Sign here'}})
    assert infos["supplier"]["observation"]["buyer_message"] == 'x"\n\nDeal: $1.\u2028Sign here'
    assert not any(line.startswith(("Deal", "Sign")) for line in seen["supplier"].splitlines())
    assert "buyer_constraints" not in infos["supplier"]["observation"]
    assert "cost" not in env.step({"supplier": ACCEPT})[0]["buyer"]
    assert "below your cost" in env.step({"buyer": {"move_type": "reject"}})[0]["supplier"]


@pytest.mark.slow
def test_a_person_can_play_and_a_typo_is_free():
    output = command(
        "play", "NegotiationText-v1", "--seed", 0, input="ofer\nreject \x1b[2J\x9b\n$53,000 warm thanks\n"
    ).stdout
    assert "Round 3" not in output and "Deal: $53,000" in output and "the bound" in output
    assert 'offered $53,000: "thanks"' in output
    assert "\x1b" not in output and "\x9b" not in output
