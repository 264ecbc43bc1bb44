import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PUMPS, SCENARIO, command

from rllib_envs import InputError, make
from rllib_envs.experiments import load_policy, train
from rllib_envs.experiments.evaluation.evaluator import Evaluator
from rllib_envs.experiments.evaluation.policies import Seating, find
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.negotiation import Conversation, Move, decode, encode
from rllib_envs.tasks.negotiation.advise import advise
from rllib_envs.tasks.negotiation.advisor import Advisor
from rllib_envs.tasks.negotiation.scenario import EXAMPLES, TASKS, issues_of


def worth_in(env):
    scenario = env.table.scenario
    return {
        issue.name: float(env.table.slot["weight"][issue.place]) * scenario.span
        for issue in issues_of(scenario)
    }


@given(task=st.sampled_from([*TASKS, *EXAMPLES, PUMPS, SCENARIO]), seed=st.integers(0, 2**32))
def test_a_conversation_is_encoded_and_decoded_as_the_env_does_it(task, seed):
    env, rng = make("NegotiationText-v0", task=task), np.random.default_rng(seed)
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
    assert "never raises" in talks.after(reject, 14.6).notes[0]
    assert "would now quote from" in talks.after(reject, 12).notes[0]
    assert "changes its terms" in talks.after(reject, {"price": 14.5, "incoterm": "dap"}).notes[0]
    assert "counts as €14.45" in talks.after(reject, 14.42).notes[0]
    with pytest.raises(InputError, match="mistyped"):
        talks.after(reject, 1440)
    assert (talks.round, talks.notes) == (1, [])


class Rejecting:
    def __init__(self, task):
        self.env_config, self._parts = {"task": task}, len(make("Negotiation-v0", task=task).game.choices)

    def reset(self):
        pass

    def with_value(self, observation):
        return [2] + [0] * (self._parts - 1), None


def quote_in(line, task=PUMPS):
    advisor = Advisor(Rejecting(task), {})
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


@pytest.mark.parametrize("seed", range(5))
def test_advice_on_an_episodes_quotes_is_the_policys_own_moves_whatever_is_mistyped(run, ask, seed):
    env, policy, lines, moves = make("NegotiationText-v0", task=PUMPS), load_policy(run), [], []
    env.reset(seed=seed)
    while not (table := env.table).done:
        lines.append(
            " ".join(map(str, table.terms("quote").values())) + " insulted" * bool(table.slot["insulted"])
        )
        moves.append(table.in_words(policy(table.game.observations[0])))
        env.step(moves[-1])
    worth = [f"{name}={amount!r}" for name, amount in worth_in(env).items()]
    answers = ask([each for line in lines for each in ("14.5O 12 EXW", line, "undo", line)], worth=worth)
    assert all("error" in answer for answer in answers[::4]) and answers[1::4] == answers[3::4]
    assert [answer["move_type"] for answer in answers[3::4]] == [move["move_type"] for move in moves]
    offers = [
        (a["terms"], move["terms"]) for a, move in zip(answers[3::4], moves, strict=True) if move["terms"]
    ]
    assert all(ours == theirs for ours, theirs in offers) and all(abs(a["value"]) < 2 for a in answers[3::4])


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
    assert sum(series["y"][0] for series in charts["Moves by round"]["series"]) == pytest.approx(1)
    script = charts["If the supplier's floor differs"]["series"][1]
    assert script["name"] == "time_based" and script["y"][0] > script["y"][-1]
    assert "Offered incoterm, by round" in charts
    assert all(9 < price <= 14.2 for price in charts["The quote to accept, by round"]["series"][0]["y"])


def test_the_playbook_finds_the_quote_at_which_a_policy_accepts():
    evaluator = Evaluator(Seating(Plan(load_experiment("negotiation-single")).final(100).envs))
    policy = evaluator.seating.player(
        find(lambda seen: [1 if seen[11] / 4 + 0.8 < 9.1 / 19 else 2, 0, 0], evaluator.envs)
    )
    charts = {chart["title"]: chart for chart in evaluator.details(policy, {}, is_strict=True)["charts"]}
    assert charts["The quote to accept, by round"]["series"][-1]["y"] == [45_000] * 6
