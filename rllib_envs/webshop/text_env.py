"""`WebShopText-v0`: `search[...]` and `click[...]` on the original's pages."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from rllib_envs.outcomes import schema_of
from rllib_envs.text.env import TextEnv, prompt
from rllib_envs.text.replies import InvalidReply, checked_text, tagged_action
from rllib_envs.validation import refuse_unknown
from rllib_envs.webshop.pages import render
from rllib_envs.webshop.session import OUTCOME_FIELDS, Session, ShopArguments, catalogue_label

MAX_QUERY_CHARACTERS = 2000

_TASK = "You are shopping in a web shop. Buy the product, with the options, that best meets the instruction."
_FORM = "<action>search[words]</action> or <action>click[one of the clickables]</action>"


class TextArguments(ShopArguments):
    observation_mode: Literal["text", "text_rich", "prompt"] = Field(
        "text",
        description="the original's two page formats, or `text_rich` within a prompt that explains the task",
    )
    show_attrs: bool = Field(False, description="give products an Attributes page")
    max_steps: int | None = Field(100, ge=1, description="steps until the episode is truncated")


def _read_action(reply: object) -> tuple[str, str]:
    if not isinstance(reply, str) and isinstance(reply, Mapping):
        verb, argument = checked_text(reply.get("action")), checked_text(reply.get("argument"))
    else:
        # The original's greedy `(.+)\[(.+)\]` on the first line, without its quadratic worst case.
        head = tagged_action(reply).partition("\n")[0].rpartition("]")[0]
        verb, _, argument = head[:-1].rpartition("[")
        argument += head[-1:]
    if verb not in ("search", "click") or not argument:
        raise InvalidReply("an action is search[words] or click[label]")
    if len(argument) > MAX_QUERY_CHARACTERS:
        raise InvalidReply(f"the argument is longer than the limit of {MAX_QUERY_CHARACTERS:,} characters")
    return verb, argument.lower()


class WebShopTextEnv(TextEnv):
    session: Session

    def __init__(self, arguments: TextArguments) -> None:
        super().__init__()
        self._arguments, self.goals = arguments, arguments.load_goals()
        self.outcome_schema = {**schema_of(OUTCOME_FIELDS), "catalogue": (catalogue_label(self.goals),)}

    @property
    def state(self) -> dict[str, Any]:
        session = self.session
        return {
            "instruction": session.goal.instruction,
            "page": session.page,
            "query": session.query,
            "selected_options": [f"{group}: {value}" for group, value in session.selected.items()],
            "step_count": session.steps,
        }

    def _start(self, seed: int | None, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        refuse_unknown("reset option", options, ["goal"])
        arguments, index = self._arguments, options.get("goal")
        if index is None:
            index = self.goals.draw(
                arguments.split, arguments.split_by, arguments.sampling, self.np_random.random()
            )
        self.session = Session(self.goals, index, arguments, arguments.show_attrs)
        self.cluster = self.session.goal.number
        return self._show(None)

    def _play(self, reply: Any) -> tuple[str, float, bool, bool, dict[str, Any]]:
        session, error = self.session, None
        try:
            verb, argument = _read_action(reply)
            if verb == "search":
                session.search(argument, self.np_random)
            elif not session.click(argument):
                error = "this page has nothing of that name to click"
        except InvalidReply as problem:
            error = str(problem)
        session.count_step(error is None)
        observation, info = self._show(error)
        bought = session.page == "done"
        if bought:
            info["reward_parts"] = session.parts
        if bought or session.out_of_steps:
            info["outcome"] = session.outcome() | {"catalogue": catalogue_label(self.goals)}
        return observation, session.payment, bought, session.out_of_steps, info

    def _show(self, error: str | None) -> tuple[str, dict[str, Any]]:
        session, mode = self.session, self._arguments.observation_mode
        clickables = list(dict.fromkeys([*session.buttons(), *session.links()]))
        observation = render(session, mode)
        if mode == "prompt":
            over = session.page == "done" or session.out_of_steps
            observation = prompt(
                [_TASK, observation.strip(), f"Clickables: {clickables}"], error, None if over else _FORM
            )
        return observation, {
            "available_actions": {"has_search_bar": session.page == "search", "clickables": clickables},
            "task_score": session.score,
            "won": session.score == 1,
            "observation": self.state | {"error": error},
        }
