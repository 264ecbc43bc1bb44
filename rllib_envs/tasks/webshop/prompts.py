"""`prompt` mode: our words around a page, or a user's template, with the latest steps."""

import collections
import string
from pathlib import Path

from rllib_envs.tasks.webshop.actions import FORM
from rllib_envs.tasks.webshop.pages import quoted_page, render
from rllib_envs.tasks.webshop.session import Session
from rllib_envs.text.env import complaint, prompt
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.files import read_text

MAX_TEMPLATE_BYTES = 1 << 20
# The first seven are verl-agent's, with its formats, so that its templates work as they are.
FIELDS = (
    *("task_description", "current_observation", "available_actions", "action_history"),
    *("history_length", "step_count", "current_step", "query", "selected_options", "error"),
)

_TASK = "You are shopping in a web shop. Buy the product, with the options, that best meets the instruction."
_LONGEST_WITH_HISTORY = 13_000  # characters, as in verl-agent
_NO_BRACKETS = str.maketrans("[]", "()")


def read_template(path: Path | None) -> str | None:
    if path is None:
        return None
    template = read_text(path, MAX_TEMPLATE_BYTES)
    try:
        names = [name for _, name, _, _ in string.Formatter().parse(template) if name is not None]
        refuse_unknown("field", names, FIELDS)
        template.format_map(dict.fromkeys(FIELDS, ""))
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}: {error} (write a plain brace twice, as {{{{ or }}}})") from None
    if "current_observation" not in names:
        raise InputError(f"{path} lacks {{current_observation}}, so it would never show the page")
    return template


def label_meant(written: str, session: Session) -> str:
    """A label may be copied as a prompt lists it: in quotes, with escapes, and with round brackets."""
    labels = session.clickables()
    forms = {
        form: label
        for label in labels
        for listed in (label, label.translate(_NO_BRACKETS))
        for form in (listed, repr(listed), repr(listed)[1:-1], f"'{listed}'", f'"{listed}"')
    }
    return written if written in labels else forms.get(written, written.strip("'\""))


class Prompter:
    """`first_template` is for a prompt that has no history, or would be too long with it."""

    def __init__(self, history: int, template: Path | None, first_template: Path | None) -> None:
        self.templates = read_template(template), read_template(first_template)
        self._history = collections.deque[str](maxlen=history)

    def forget(self) -> None:
        self._history.clear()

    def remember(self, session: Session, action: str) -> None:
        """This is called before the action is played."""
        if self._history.maxlen:
            step = session.steps + 1
            self._history.append(f"[Observation {step}: '{quoted_page(session)}', Action {step}: '{action}']")

    def prompt(self, session: Session, error: str | None) -> str:
        template, first_template = self.templates
        if template is None:
            return self._in_our_words(session, error)
        actions = ["search[<your query>]"] if session.page == "search" else []
        actions += [f"click[{label}]" for label in session.clickables()]
        fields = {
            "task_description": session.goal.instruction,
            "current_observation": quoted_page(session),
            "available_actions": "\n".join(f"'{action}'," for action in actions),
            "action_history": "\n".join(self._history),
            "history_length": str(len(self._history)),
            "step_count": str(session.steps),
            "current_step": str(session.steps + 1),
            "query": session.query,
            "selected_options": ", ".join(session.selected_options()),
            "error": complaint(error),
        }
        whole = template.format_map(fields)
        if first_template and (not self._history or len(whole) > _LONGEST_WITH_HISTORY):
            return first_template.format_map(fields)
        return whole

    def _in_our_words(self, session: Session, error: str | None) -> str:
        earlier = "\n".join([f"You are at step {session.steps + 1}. Your latest steps:", *self._history])
        # No command can hold a bracket that is left open.
        labels = [label.translate(_NO_BRACKETS) for label in session.clickables()]
        paragraphs = [_TASK, earlier if self._history else "", render(session, "prompt").strip()]
        return prompt([*paragraphs, f"Clickables: {labels}"], error, None if session.is_over else FORM)
