import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PUMPS, SCENARIO, command

from rllib_envs import InputError, make
from rllib_envs.experiments import evaluate, load_policy, train
from rllib_envs.experiments.bench.suppliers import follow_advice
from rllib_envs.experiments.console import plain_console
from rllib_envs.experiments.evaluation.printing import print_evaluation
from rllib_envs.negotiation import Conversation, Move, decode, encode
from rllib_envs.tasks.negotiation.advise import advise
from rllib_envs.tasks.negotiation.advisor import Advisor
from rllib_envs.tasks.negotiation.counsel import Counsel
from rllib_envs.tasks.negotiation.families import HELD_OUT
from rllib_envs.tasks.negotiation.scenario import EXAMPLES, TASKS, issues_of


def worth_in(env):
    scenario = env.table.scenario
    return {
        issue.name: float(env.table.slot["weight"][issue.place]) * scenario.span
        for issue in issues_of(scenario)
    }


@given(task=st.sampled_from([*TASKS, *EXAMPLES, PUMPS, SCENARIO]), seed=st.integers(0, 2**32))
def test_a_conversation_is_encoded_and_decoded_as_the_env_does_it(task, seed):
    env, rng = make("NegotiationText-v1", task=task), np.random.default_rng(seed)
    env.reset(seed=seed)
    table = env.table
    talks = Conversation(task, table.terms("quote"), worth_in(env))
    while True:
        np.testing.assert_allclose(encode(talks), table.game.observations[0], atol=1e-6)
        assert not talks.notes
        action = rng.integers(table.game.choices)
        move, reply = decode(talks, action), table.in_words(action)
        assert (move.move_type, move.terms) == (reply["move_type"], reply["terms"])
        _, reward, done, _, info = env.step(reply)
        if done:
            assert not info["outcome"]["deal"] or talks.grade(move) == pytest.approx(reward)
            return
        talks = talks.after(move, table.terms("quote"), "insulted" if table.slot["insulted"] else table.hint)


def test_a_quote_that_the_scenario_cannot_produce_is_pointed_out():
    assert Conversation(PUMPS, 16).notes == ["The scenario's supplier opens between €13.80 and €15.00."]
    talks, reject = Conversation(PUMPS, "€14.50"), Move("reject")
    assert "counts as €14.45" in talks.after(reject, 14.42).notes[0]
    with pytest.raises(InputError, match="mistyped"):
        talks.after(reject, 1440)
    assert (talks.round, talks.notes) == (1, [])


class Buyer:
    """Its rule is given the round and the quote in ticks."""

    env = "Negotiation-v0"

    def __init__(self, rule=lambda now, quote: [2], task=PUMPS, suppliers="script"):
        self.env_config, self._rule = {"task": task, "suppliers": suppliers}, rule
        self._game = make("Negotiation-v0", task=task).game

    def reset(self):
        pass

    def __call__(self, seen):
        actions = np.zeros((len(seen), len(self._game.choices)), int)
        quotes = np.rint((seen[:, 11] / 4 + 0.8) / self._game.terms[0]["tick"])
        for action, now, quote in zip(actions, seen[:, :10].argmax(axis=1), quotes, strict=True):
            chosen = self._rule(now, int(quote))
            action[: len(chosen)] = chosen
        return actions


def haggle(now, quote):
    return [0 if now else 3, 0, min(quote - 8, 54), 2, 1]


def advised(buyer, lines):
    advisor = Advisor(buyer, {})
    for line in lines:
        advisor.take(line)
    return advisor


def erratic(seed):
    return lambda now, quote: np.random.default_rng([seed, now, quote + 99]).integers([4, 3, 55, 5, 3])


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    family=st.sampled_from(["script", "deaf", "hardliner", "tit_for_tat", "boulware"]),
)
def test_whatever_the_policy_does_advice_closes_a_deal_that_was_on_offer(seed, family):
    def never_accepting(now, quote):
        return [[0, 2, 3][(action := erratic(seed)(now, quote))[0] % 3], *action[1:]]

    task = PUMPS | {"opening": [13.8, 14.2]}
    advisor, env = (
        Advisor(Buyer(never_accepting, task), {}),
        make("NegotiationText-v1", task=task, suppliers=family),
    )
    env.reset(seed=seed)
    while not (table := env.table).done:
        advisor.take(
            json.dumps(table.terms("quote") | ({"feel": "insulted"} if table.slot["insulted"] else {}))
        )
        grade = env.step(vars(advisor.now.advised))[1]
    assert grade > 0


@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), earlier=st.integers(0, 7))
def test_if_a_quote_is_accepted_so_is_any_better_one(seed, earlier):
    advisor, accepts = advised(Buyer(erratic(seed)), ["14.90", "reject warm"] * earlier), []
    for price in np.arange(14.4, 12.9, -0.1):
        advisor.take(f"{price:.2f}")
        accepts.append(advisor.now.advised.move_type == "accept")
        advisor.take("undo")
    assert accepts == sorted(accepts) and not any(accepts[:2]) and (earlier < 7 or all(accepts[2:]))


def test_the_expected_grade_is_what_following_the_advice_earns():
    followed = [*follow_advice(Counsel(Buyer(haggle, suppliers="mixture")), "mixture", 25)]
    last = np.array(
        [(expected[-2], grade) for grade, expected in followed if None not in expected[-2:] and expected[1:]]
    )
    assert len(last) > 20 and np.median(np.abs(np.subtract(*last.T))) < 0.02 < last[:, 1].std() / 2


def test_a_supplier_that_is_too_slow_for_the_script_has_no_expected_grade():
    def expected(suppliers):
        advisor = advised(Buyer(haggle, suppliers=suppliers), ["14.50", "14.80", *["same"] * 5])
        return advisor.counsel.expected_grade(advisor.talks, advisor.now.advised)

    assert expected("script") is None and 0 <= expected("mixture") < 0.15


def test_saved_talks_keep_their_moves_and_the_first_format_has_the_policys_own():
    buyer, lines = Buyer(lambda now, quote: [0, 2, 40, 0, 0]), ["14.90", "14.80", "14.70", "14.60"]
    today, old, saved = advised(buyer, lines), Advisor(buyer, {}), Advisor(buyer, {})
    old.replay(lines, None)
    saved.replay(lines, [each.made for each in old.rounds])
    assert [each.made.tone for each in today.rounds[:3]] != ["firm"] * 3  # which risks a walk-out
    assert [each.made.tone for each in old.rounds[:3]] == ["firm"] * 3
    np.testing.assert_array_equal(encode(saved.talks[-1]), encode(old.talks[-1]))


def quote_in(line, task=PUMPS):
    advisor = Advisor(Buyer(task=task), {})
    advisor.take(line)
    return tuple(advisor.now.conversation.quote.values())


@pytest.mark.parametrize(
    ("line", "quote"),
    [
        *(
            (line, (14.5, 12, "EXW"))
            for line in ("14,50", "14,5 €", "14.50 exw", "14,500", '{"price": "14,50"}')
        ),
        *((line, (14.5, 8, "DAP")) for line in ("14,50; 8; dap", "14.50,8,DAP", "14,50 DAP 8 weeks")),
        ("14,10 fca neutral", (14.1, 12, "FCA")),
        ("€14.50, delivery weeks 8, incoterm FCA", (14.5, 8, "FCA")),
    ],
)
def test_a_typed_quote_with_one_meaning_is_read(line, quote):
    assert quote_in(line) == quote


def test_thousands_are_told_from_decimals_by_the_scenarios_prices():
    assert {quote_in(line, "single_issue") for line in ("51.000", "51,000", "51.000,00", "51'000")} == {
        (51_000,)
    }


def test_a_typed_quote_with_two_meanings_is_refused():
    with pytest.raises(InputError, match="decimal comma"):
        quote_in("14,12,EXW")
    weeks, incoterm = PUMPS["issues"]
    task = PUMPS | {"issues": [incoterm, weeks, weeks | {"name": "warranty"}]}
    assert quote_in("14.50 FCA 8 6", task) == (14.5, "FCA", 8, 6)
    with pytest.raises(InputError, match="could be delivery_weeks or warranty"):
        quote_in("14.50 8", task)


@pytest.fixture(scope="module")
def run(ray_cluster, tmp_path_factory):
    overrides = {"env_config.task": PUMPS, "model.use_lstm": True, "model.lstm_cell_size": 8}
    overrides |= {"evaluation.episodes": 50, "evaluation.final_episodes": 200}
    return train(
        "Negotiation-v0",
        tmp_path_factory.mktemp("pumps") / "run",
        steps=8000,
        overrides=overrides,
        quiet=True,
    )


@pytest.fixture
def ask(run, monkeypatch, capsys):
    def asked(lines, **options):
        monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
        advise(run, as_json=True, **options)
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return asked


def test_a_buyer_with_memory_gives_the_same_advice_whatever_is_mistyped_or_undone(run, ask):
    lines = ["14.90 12 EXW", "14.70", "14.60 neutral", "14.50"]  # none depends on what the policy does
    answers = ask([each for line in lines for each in ("14.5O 12 EXW", line, "undo", line)])
    assert all("error" in answer for answer in answers[::4])
    assert answers[1::4] == answers[3::4] == ask(lines) and answers[-1]["round"] == 4
    move = decode(talks := Conversation(PUMPS, 14.9), load_policy(run)(encode(talks)))
    assert answers[1]["terms"] == move.terms and answers[1]["sure_grade"] is None


def test_the_last_quote_is_accepted_and_a_stranger_is_pointed_out(ask):
    quotes = ["14.75 12 EXW", "12.00", "14.45", "13.25", "13.10", "13.00", "12.90"]
    *_, last = ask([each for quote in quotes for each in (quote, "reject warm")] + ["12.80"])
    assert (last["round"], last["move_type"], last["value"]) == (8, "accept", None)
    assert last["sure_grade"] == pytest.approx(0.75 * 2.2 / 4.6) and "unlike any" in last["notes"][0]


def test_ones_own_move_counts_and_saved_talks_go_on(ask, tmp_path):
    first = ["EUR 14.50, 12, exw", "bundle 13 8 DAP firm", "€14.60 negative"]
    whole = ask([*first, "offer 14.20 8 dap", "deal"], worth=["delivery weeks=1"])
    assert whole[2]["quote"] == {"price": 14.6, "delivery_weeks": 8, "incoterm": "DAP"}
    assert (whole[2]["rapport"], whole[4]["deal"], whole[4]["net_price"]) == ("negative", True, 13.4)
    ask([first[0], f"save {tmp_path}/talks.json", *first[1:]], worth=["delivery weeks=1"])
    assert ask(["offer 14.20 8 dap", "deal"], save=tmp_path / "talks.json") == whole[2:]
    with pytest.raises(InputError, match="did you mean 'incoterm'"):
        ask([], worth=["incoterms=1"])


def test_the_command_advises_in_words_and_the_report_has_a_playbook(run):
    output = command("advise", run, input="14.50 12 EXW\n").stdout
    assert (
        "Round 1 of 8. The quote is €14.50, delivery weeks 12, incoterm EXW" in output
        and "Advice: " in output
    )
    charts = {chart["title"]: chart for chart in json.loads((run / "episodes.json").read_text())["charts"]}
    assert sum(series["y"][0] for series in charts["The policy's moves"]["series"]) == pytest.approx(1)
    assert charts["How to open"]["rows"][0][0].startswith("under €") and "Its offers of incoterm" in charts
    quotes = charts["Offers round by round"]["series"][1]
    assert quotes["x"][0] == 1 and quotes["y"][0] == pytest.approx(14.4, abs=0.1)  # the opening


def test_a_runs_table_has_each_family_beside_the_plain_rule(run, capsys):
    print_evaluation(plain_console(), evaluation := json.loads((run / "evaluation.json").read_text()))
    table, cases = capsys.readouterr().out, {case["value"]: case for case in evaluation["breakdown"]["cases"]}
    assert [name for name, case in cases.items() if case["held_out"]] == [*HELD_OUT]
    assert "splitter (held out)" in table and "splitter (held out)" in (run / "report.html").read_text()
    alone = evaluate(run, episodes=20, overrides={"env_config.suppliers": "linear"})
    (trial,), case = alone["trials"], cases["linear"]
    assert case["metrics"]["grade_mean"] == pytest.approx(trial["metrics"]["grade_mean"])
    assert case["difference"]["mean"] == pytest.approx(trial["differences"]["plain"]["mean"])
