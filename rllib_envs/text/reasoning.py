"""The marks with which model families open and close their reasoning, and their answer."""

import re

_WORDS = r"(?:\w+:)?(?:think(?:ing)?|thoughts?|reason(?:ing)?|reflection|scratch_?pad|analysis|plan(?:ning)?|\w*_?monologue)"
_TAG_END = r"(?:\s[^<>\n]{0,100})?>"

OPENING = "|".join(
    (
        rf"<{_WORDS}{_TAG_END}|<\|{_WORDS}\|>|\[{_WORDS}\]|\u25c1{_WORDS}\u25b7",
        rf"<\|(?:begin_of|start)_{_WORDS}\|>|<\|inner_prefix\|>",
        r"<\|channel\|?>\s*(?:analysis|thought)",
        r"\A\s*(?-i:analysis(?=[A-Z]))",  # gpt-oss, decoded without its special tokens
        r"Here(?:'s| is) my thought process:",
        r"(?m:^\#\# Thinking\b)",
    )
)
CLOSING = "|".join(
    (
        rf"</{_WORDS}\s*>|<\|/{_WORDS}\|>|\[/{_WORDS}\]|\u25c1/{_WORDS}\u25b7",
        rf"<\|end(?:_of)?_{_WORDS}\|>|<\|inner_suffix\|>|<channel\|>",
        r"Here(?:'s| is) my response:|\.\.\.done thinking\.",
        r"(?m:^\#\# Final (?:Response|Answer)\b)",
    )
)
# These begin the answer, however many spells of reasoning are open.
FINAL_CHANNEL = r"<\|channel\|>\s*(?:final|commentary to=)(?:[^\n]{0,100}?<\|message\|>)|assistantfinal"

_ANSWER_WORDS = r"(?:action|answer|final_answer|move|tool_call|function_call|output|response|solution)"
ANSWER_OPENING = (
    rf"<{_ANSWER_WORDS}{_TAG_END}|\[TOOL_CALLS\]"
    r"|<\|(?:begin_of_(?:solution|box)|start_(?:response|action)|python_tag)\|>"
)
ANSWER_CLOSING = rf"</{_ANSWER_WORDS}\s*>|<\|end_(?:of_(?:solution|box)|response|action)\|>"


_ENDS = re.compile(f"{FINAL_CHANNEL}|{CLOSING}", re.IGNORECASE)
_MARKS = re.compile(f"{FINAL_CHANNEL}|{CLOSING}|{OPENING}", re.IGNORECASE)
# How to get from an opening mark to the mark that closes it. The first pattern that fits is used.
_CLOSERS = (
    (r"<\|channel\|>.*", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    (r"<\|channel>.*", "<channel|>"),
    (r"<\|begin_(of_\w+)\|>", r"<|end_\1|>"),
    (r"<\|START_(\w+)\|>", r"<|END_\1|>"),
    (r"<\|inner_prefix\|>", "<|inner_suffix|>"),
    (r"(<\|?|\[|\u25c1)([\w:]+(?:\|?>|\]|\u25b7))", r"\1/\2"),
)


def left_open(prompt: str) -> str:
    """The mark that a chat template ends with, if it opens the reasoning on the model's behalf."""
    mark = re.search(rf"(?:{OPENING})(?:<\|message\|>)?\s*\Z", prompt[-200:], re.IGNORECASE)
    return mark[0] if mark else ""


def closing_of(opening: str) -> str:
    """What ends this reasoning before it has begun, on a line of its own if the opening has one."""
    matches = ((re.fullmatch(pattern, opening.strip()), closer) for pattern, closer in _CLOSERS)
    closing = next((match.expand(closer) for match, closer in matches if match), "</think>")
    return f"\n{closing}\n\n" if opening.endswith("\n") else closing


def is_mark(text: str) -> bool:
    marks = f"{_MARKS.pattern}|{ANSWER_OPENING}|{ANSWER_CLOSING}"
    return bool(re.fullmatch(marks, text, re.IGNORECASE))


def is_closed_in(text: str) -> bool:
    return bool(_ENDS.search(text))


def shares_marks(reply: str, template: str) -> bool:
    """Whether the reply marks reasoning in the way that this chat template does."""
    return any(mark[0] in template for mark in _MARKS.finditer(reply))


def without_marks(text: str) -> str:
    return re.sub(f"{OPENING}|{CLOSING}", " ", text, flags=re.IGNORECASE).strip()


def split(reply: str) -> tuple[str, str]:
    """A reply's reasoning and its answer, without their marks. Reasoning that never ends leaves no answer."""
    *thoughts, answer = _MARKS.split(reply)
    marks = _MARKS.findall(reply)
    if marks and not is_closed_in(marks[-1]):
        thoughts, answer = [*thoughts, answer], ""
    return " ".join(thoughts).strip(), answer.lstrip()
