import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rllib_envs.terminal import printable
from rllib_envs.text.replies import MAX_REPLY_CHARACTERS, InvalidReply, json_action

ACTION = {"move_type": "reject", "message": "no"}
BARE, OTHER = json.dumps(ACTION), json.dumps({"move_type": "accept"})


@pytest.mark.parametrize(
    "reply",
    [
        BARE,
        f"```json\n{BARE}\n```",
        f"<ACTION>{BARE}</Action>",
        f"<action>\n```\n{BARE}\n```\n</action>",
        f"<action>{BARE}",
        f'The set {{1, 2}} and {{"price": 5}} say: wait.\r\n{BARE}\r\nGood luck!',
        f"<think>Maybe <action>{OTHER}</action>?</think>{BARE}",
        f"Maybe {OTHER}?</think>{BARE}",
        f"I could send {OTHER}, but:\n```json\n{BARE}\n```",
        f"```{OTHER}``` or rather <action>{BARE}</action>",
        f"{BARE} I repeat: {BARE}",
        '{"Move Type": "reject", "MESSAGE": "no"}',
        {"Move_Type": "reject", "message": "no"},
    ],
)
def test_replies_as_models_write_them(reply):
    assert json_action(reply, "move_type") == ACTION


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (f"{BARE} or {OTHER}", "ambiguous"),
        (f"<action>{BARE}</action><action>{OTHER}</action>", "ambiguous"),
        ('{"move_type": "accept", "move_type": "reject"}', "given twice"),
        ('{"move_type": "accept",}', "JSON is broken"),
        (f"<think>{BARE}</think>", "no JSON object"),
        ("I accept.", "no JSON object"),
        ('{"a":' * 30_000, "too deep"),
        ('{"' * 90_000, "JSON is broken"),
        (BARE + " " * MAX_REPLY_CHARACTERS, "longer than the limit"),
        (None, "must be text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unclear_reply_says_why(reply, cause):
    with pytest.raises(InvalidReply, match=cause):
        json_action(reply, "move_type")


@given(
    st.lists(
        st.sampled_from(["```", "<action>", "</action>", "</think>", OTHER, "\0", "0"]) | st.text(max_size=3)
    ).map("".join)
)
def test_markup_inside_a_string_stays_text(message):
    action = {"move_type": "reject", "message": message}
    assert json_action(f"Thinking...\n```json\n{json.dumps(action)}\n```", "move_type") == action


def test_terminal_escapes_are_spelt_out():
    assert printable("é\x1b[2J\x9b\u202e\r\n") == "é\\x1b[2J\\x9b\\u202e\\r\n"
