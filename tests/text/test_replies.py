import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rllib_envs.tasks.compression.submissions import SUBMISSIONS, read_submission
from rllib_envs.tasks.webshop.actions import read_action
from rllib_envs.text.errors import MAX_REPLY_CHARACTERS, InvalidReply
from rllib_envs.text.reasoning import left_open
from rllib_envs.text.replies import json_action, json_object
from rllib_envs.utils.terminal import printable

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
        f"\ufeff{BARE}",
        f"\ufeff<think>{OTHER}</think>\u200b{BARE}",
        f"Action:\xa0{BARE}",
        f"{BARE}\nNo `<action>` tags needed.",
        f"{BARE}\nI left out the <answer></answer> tags, and `<think>` too.",
        f"{BARE}\nNo <action> or ``` is needed here.",
        f"I need no <think> block.\n{BARE}",
        f"<think>After `</think>` I could send\n{OTHER}\n</think>{BARE}",
        f"<think>Maybe `{OTHER}`</think>`{BARE}`",
        f'The set {{1, 2}} and {{"price": 5}} say: wait.\r\n{BARE}\r\nGood luck!',
        f"<think>Maybe <action>{OTHER}</action>?</think>{BARE}",
        f"Maybe {OTHER}?</think>{BARE}",
        f"I could send {OTHER}, but:\n```json\n{BARE}\n```",
        f"```{OTHER}``` or rather <action>{BARE}</action>",
        f"{BARE} I repeat: {BARE}",
        '{"Move Type": "reject", "MESSAGE": "no"}',
        {"Move_Type": "reject", "message": "no"},
        f"I will not send {OTHER}.\n```json\n{BARE[:-1]},}}\n```",
        f"Draft:\n```json\n{OTHER}\n```\n**Final answer:** {BARE}",
        f"<action>{BARE}</action> Sending {OTHER} overpays.",
        f"I can't accept that price: {BARE}",
        f"I can't go higher, so here is my move:\n\n`{BARE}`",
        f"I'll go with {BARE}.",
        f"Sure! My move is {BARE} because the quote is high.",
        f"Thought: too dear.\nAction: {BARE}",
        f"\\boxed{{{BARE}}}",
        f'<think>Say {{"move_type": "acc... no.</think>{BARE}',
        f'Say {{"move_type": "acc... no.</think>{BARE}',
        f"<think>\n<think>I must use <think> </think> tags. {OTHER}</think>{BARE}",
        repr(ACTION),
        "{move_type: 'reject', // too dear\n message: 'no'}",
        f"<answer>{BARE}</answer>",
        f"[{BARE}]",
        json.dumps({"action": ACTION}),
        json.dumps({"thought": json.loads(OTHER), "answer": ACTION}),
        json.dumps({"action": "reject", "message": "no"}),
        f"<tool_call>{json.dumps({'name': 'negotiate', 'arguments': ACTION})}</tool_call>",
        f"[TOOL_CALLS]{json.dumps([{'name': 'reject', 'arguments': {'message': 'no'}}])}",
        json.dumps({"tool_calls": [{"type": "function", "function": {"name": "move", "arguments": BARE}}]}),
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
        ('{"move_type": "accept" "message": ""}', "JSON is broken"),
        (f"<think>I could send {OTHER} but that would overpay, so", "before its reasoning"),
        (f"{OTHER}<think>Or not", "before its reasoning"),
        (f"<think>After `</think>` I send\n{OTHER}", "before its reasoning"),
        (f"{OTHER}\nI choose <action> rej", "before its answer"),
        (f"I could send {OTHER} but that would overpay, so", "no JSON object"),
        (f"I will not send {OTHER}.", "no JSON object"),
        (f"I will not send this: {OTHER}", "no JSON object"),
        (f"If they agree, I will send {OTHER}.", "no JSON object"),
        (f"Thought: I will send {OTHER}.", "no JSON object"),
        (f"For example:\n```json\n{OTHER}\n```", "no JSON object"),
        (f"{OTHER} would overpay.", "only mentioned"),
        (f"Sending {OTHER} is a mistake.", "only mentioned"),
        (f"[{OTHER},", "only mentioned"),
        (f"```json\n{OTHER}\n```\nNo, that is too dear.\n{BARE}", "ambiguous"),
        (f"{OTHER}\nActually {BARE} is better.", "ambiguous"),
        (json.dumps({"tool_calls": [{"arguments": BARE}, {"arguments": OTHER}]}), "ambiguous"),
        *[
            (f"{earlier}\nOn second thoughts:\n{final}", cause)
            for earlier in (OTHER, f"```json\n{OTHER}\n```", f"<action>{OTHER}</action>")
            for final, cause in [
                (BARE[:-1], "cut short"),
                (BARE[:-3], "cut short"),
                ("{", "cut short"),
                (f'{{"action": {BARE}', "cut short"),
                ("", "before its answer"),
                ("```json\n", "before its answer"),
                ("<answer>", "before its answer"),
                ("<action>reject</action>", "hold no move"),
                ("```\n{move_type: reject}\n```", "JSON is broken"),
                ("{\u201cmove_type\u201d: \u201creject\u201d}", "JSON is broken"),
                ('{"message": "no"}', "no JSON object"),
            ]
        ],
        (json.dumps({"thought": json.loads(OTHER)}), "no JSON object"),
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
        st.sampled_from(["```", "<action>", "</action>", "<think>", "</think>", OTHER, "\0", "0", "\\", "'"])
        | st.text(max_size=3)
    ).map("".join)
)
def test_markup_inside_a_string_stays_text(message):
    action = {"move_type": "reject", "message": message}
    assert json_action(f"Thinking...\n```json\n{json.dumps(action)}\n```", "move_type") == action


REASONING = [
    *[
        (f"<{tag}>", f"</{tag}>")
        for tag in ("think", "Thinking", "thought", "reasoning", "seed:think", "scratchpad")
    ],
    ("[THINK]", "[/THINK]"),
    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysisWe", "assistantfinal"),
    ("<|channel>thought\n", "<channel|>"),
    ("Here is my thought process:", "Here is my response:"),
]
DRAFTS = [OTHER, "click[buy now]", json.dumps(vars(SUBMISSIONS["zlib"]))]
THOUGHTS = [
    *(form.format(draft) for draft in DRAFTS for form in ("{}", "<action>{}</action>", "\n```\n{}\n```\n")),
    json.dumps({"move_type": "reject", "message": "</think> {'move_type': 'accept'}"}),
    "<think>again</think>",
    "\n```python\ndef compress(text): pass\ndef decompress(data): pass\n```\n",
    *("\n", " so ", "Final answer: ", ". "),
]
READERS = [
    (lambda reply: json_action(reply, "move_type"), BARE),
    (lambda reply: json_object(reply, {}), BARE),
    (lambda reply: read_action(reply, as_original=False), "search[red shoes]"),
    (read_submission, json.dumps(vars(SUBMISSIONS["bz2"]))),
]


def played(read, reply):
    try:
        return read(reply)
    except InvalidReply:
        return None


@given(
    marks=st.sampled_from(REASONING),
    thoughts=st.lists(st.sampled_from(THOUGHTS), max_size=4).map("".join),
    reader=st.sampled_from(READERS),
    wrapping=st.sampled_from(["{}", "\n```\n{}\n```", "<answer>{}</answer> Good luck."]),
)
def test_no_prefix_plays_a_move_that_the_whole_reply_would_not(marks, thoughts, reader, wrapping):
    read, answer = reader
    reply = f"{marks[0]} Hmm. {thoughts} {marks[1]}{wrapping.format(answer)}"
    assert read(reply) == read(answer)
    assert all(played(read, reply[:end]) in (None, read(answer)) for end in range(len(reply)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece",
    [
        "{'",
        '{"a":1,',
        "{a:",
        "/*",
        '{"</think>',
        "<think>",
        "<action>",
        "`",
        "```\n",
        "click[",
        "{}",
        "\\",
        " ",
        "<",
    ],
)
def test_the_longest_reply_of_any_kind_is_refused(piece):
    """A pass that was quadratic in any of these would take minutes."""
    assert [played(read, piece * (MAX_REPLY_CHARACTERS // len(piece))) for read, _ in READERS] == [None] * 4


def test_backslashes_and_line_breaks_in_code_are_kept():
    reply = '{"move_type": "reject", "message": "\\d+\\1 \\$5 \\u00e9\\ud83d\\ude00\nend", "sure": True}'
    assert json_action(reply, "move_type") == {
        "move_type": "reject",
        "message": "\\d+\\1 $5 é😀\nend",
        "sure": True,
    }


def test_another_envs_action_is_unwrapped_and_keeps_its_keys_and_numbers():
    schema = {"properties": {"Force": {"type": "number"}}}
    reply = f'{json.dumps(schema)}\n{{"name": "push", "arguments": {{"Force": 1.500}}}}'
    assert json_object(reply, schema) == {"Force": 1.5}


def test_a_chat_templates_open_mark_is_found():
    assert (left_open("<|im_start|>assistant\n<think>\n"), left_open("<think>\n\n</think>\n\n")) == (
        "<think>\n",
        "",
    )


def test_terminal_escapes_are_spelt_out():
    assert printable("é\x1b[2J\x9b\u202e\r\n") == "é\\x1b[2J\\x9b\\u202e\\r\n"
