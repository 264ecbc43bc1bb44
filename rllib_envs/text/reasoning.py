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


def left_open(prompt: str) -> str:
    """The mark that a chat template ends with, if it opens the reasoning on the model's behalf."""
    mark = re.search(rf"(?:{OPENING})\s*\Z", prompt, re.IGNORECASE)
    return mark[0] if mark else ""
