"""Prompt control, recordings of text, and the envs' grammars and brief prompts."""

import json
import random

import pytest

import rllib_envs
from rllib_envs import InputError
from rllib_envs.adapters.episodes import Episode
from rllib_envs.experiments import baseline, record
from rllib_envs.text import Turn
from rllib_envs.text.chat import Prompting

PAIR = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]


def lines_in(folder):
    return [json.loads(line) for line in (folder / "messages.jsonl").read_text().splitlines()]


def test_the_parts_of_a_prompt_come_in_order():
    turn = Turn("e", None, "now", (("before", {"move": 1}),), {})
    assert Prompting().messages(turn) == [{"role": "user", "content": "now"}]
    prompting = Prompting(system="S", examples=PAIR, history=True)
    for _ in range(2):
        assert [each["content"] for each in prompting.messages(turn)] == [
            "S",
            "Q",
            "A",
            "before",
            '{"move": 1}',
            "now",
        ]


@pytest.mark.parametrize("form", ["{0}\n{0}", "\ufeff{0}\r\n\r\n{0}\r\n", "{0}\r{0}\r \r"])
def test_examples_are_read_as_users_save_them(tmp_path, form):
    line = json.dumps(
        {"messages": [{"role": "System", "content": "S"}, {"role": "User", "content": "Q"}, PAIR[1]]}
    )
    (tmp_path / "a.jsonl").write_bytes(form.format(line).encode())
    assert Prompting(examples=tmp_path / "a.jsonl").examples == PAIR * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no examples"), ("\n[1]", "line 2"), (json.dumps({"messages": PAIR[:1]}), "end with assistant")],
)
def test_bad_examples_are_named(tmp_path, content, cause):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(InputError, match=cause):
        Prompting.parse({"examples": tmp_path / "a.jsonl"}, "eval")


def test_a_recording_has_a_line_for_each_turn_or_with_history_each_episode(tmp_path):
    given = {"policy": "time_based", "episodes": 3}
    assert record("NegotiationText-v0", tmp_path / "turns", **given) == 3
    record(
        "NegotiationText-v0",
        tmp_path / "whole",
        overrides={"prompt.history": True, "prompt.system": "S"},
        **given,
    )
    turns, whole = lines_in(tmp_path / "turns"), lines_in(tmp_path / "whole")
    assert len(whole) == 3 < len(turns) and all(line["valid"] and line["return"] > 0 for line in turns)
    for line in whole:
        messages = [
            message for turn in turns if turn["episode"] == line["episode"] for message in turn["messages"]
        ]
        assert line["messages"] == [{"role": "system", "content": "S"}, *messages]
    assert len(Prompting(examples=tmp_path / "whole/messages.jsonl").examples) == 2 * len(turns)


def test_a_recording_keeps_one_side_and_marks_its_invalid_replies(tmp_path):
    def speak(turns):
        return [
            "hm" if turn.agent == "supplier" and not turn.history else '{"move_type": "reject"}'
            for turn in turns
        ]

    record("NegotiationDuelText-v0", tmp_path / "a", policy=speak, episodes=1, agent="supplier")
    lines = lines_in(tmp_path / "a")
    assert [line["valid"] for line in lines] == [False] + [True] * (len(lines) - 1)
    assert all(line["messages"][0]["content"].startswith("You are the supplier") for line in lines)
    with pytest.raises(InputError, match="recorded as messages"):
        record("NegotiationText-v0", tmp_path / "b", policy="accept", format="minari")
    with pytest.raises(InputError, match="are for text envs"):
        record("Negotiation-v0", tmp_path / "b", policy="accept", format="messages")


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("NegotiationText-v0", {"prompt": "brief"}),
        ("NegotiationText-v0", {"task": "multi_issue"}),
        ("NegotiationDuelText-v0", {"task": "single_issue", "prompt": "brief"}),
        ("WebShopText-v0", {"observation_mode": "brief", "max_steps": 8}),
        ("WebShopText-v0", {"observation_mode": "prompt", "max_steps": 8}),
    ],
)
def test_every_reply_of_a_grammar_is_valid(env_id, arguments):
    env, generator = rllib_envs.make(env_id, **arguments), random.Random(0)
    for seed in range(40):
        episode = Episode(env, seed, seed)
        while episode.outcome is None:
            replies = env.valid_replies()
            episode.play(generator.choice(replies[:6] if seed % 2 else replies))
        assert episode.outcome["invalid_actions"] == 0 and not episode.invalid_steps


def test_a_brief_prompt_changes_no_score_and_still_complains():
    scores = [
        baseline("NegotiationText-v0", "time_based", episodes=20, overrides={"env_config.prompt": kind})[
            "trials"
        ]
        for kind in ("full", "brief")
    ]
    assert scores[0][0]["metrics"] == scores[1][0]["metrics"]
    env = rllib_envs.make("NegotiationText-v0", prompt="brief")
    first, second = env.reset(seed=1)[0], env.step("hm")[0]
    assert first.endswith(f"Rapport is neutral. Quote: {env.table.terms('quote')['price']}. Round 1 of 6.")
    assert second.startswith(first.rpartition("\n\n")[0]) and "was invalid" in second
