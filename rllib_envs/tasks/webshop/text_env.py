"""`WebShopText-v0`: `search[...]` and `click[...]` on the original's pages."""

import weakref
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from rllib_envs.core.compiled import Array
from rllib_envs.core.outcomes import schema_of
from rllib_envs.tasks.webshop.actions import FORM, read_action
from rllib_envs.tasks.webshop.baselines import search_for_instruction
from rllib_envs.tasks.webshop.features import Shopper
from rllib_envs.tasks.webshop.game import WebShop
from rllib_envs.tasks.webshop.pages import brief_clickables, brief_prompt, render
from rllib_envs.tasks.webshop.session import OUTCOME_FIELDS, Session, ShopArguments, catalogue_label
from rllib_envs.text.env import TextEnv, prompt
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.numeric_form import NumericForm
from rllib_envs.text.served import Served
from rllib_envs.utils.errors import refuse_unknown

_TASK = "You are shopping in a web shop. Buy the product, with the options, that best meets the instruction."


class TextArguments(ShopArguments):
    observation_mode: Literal["text", "text_rich", "prompt", "brief"] = Field(
        "text",
        description="the original's two page formats; `prompt`, which explains the task around `text_rich`; "
        "or `brief`, a short prompt for small models, which lists the first three results",
    )
    show_attrs: bool = Field(False, description="give products an Attributes page")
    max_steps: int | None = Field(100, ge=1, description="steps until the episode is truncated")


class WebShopTextEnv(TextEnv):
    arguments: TextArguments
    session: Session

    def __init__(self, arguments: TextArguments) -> None:
        super().__init__(arguments)
        self.goals = arguments.load_goals()
        self.outcome_schema = {**schema_of(OUTCOME_FIELDS), "catalogue": (catalogue_label(self.goals),)}

    @property
    def state(self) -> dict[str, object]:
        session = self.session
        return {
            "instruction": session.goal.instruction,
            "page": session.page,
            "query": session.query,
            "selected_options": [f"{group}: {value}" for group, value in session.selected.items()],
            "step_count": session.steps,
        }

    def fingerprint(self) -> str:
        return self.goals.catalogue.fingerprint()

    def evaluation_options(self, episode: int) -> dict[str, object] | None:
        """Goals in their order, so that none repeats until all are played. Uneven sampling has to draw them."""
        if self.arguments.sampling != "uniform":
            return None
        goals = self.goals.split(self.arguments.split, self.arguments.division)
        return {"goal": int(goals[episode % len(goals)])}

    def valid_replies(self) -> tuple[str, ...]:
        """The only search is for the instruction, as the baselines' is."""
        session = self.session
        if session.page == "search":
            return (search_for_instruction(session),)
        is_brief = self.arguments.observation_mode == "brief"
        labels = brief_clickables(session) if is_brief else [*session.buttons(), *session.links()]
        return tuple(f"click[{label}]" for label in dict.fromkeys(labels) if label)

    def start_episode(self, seed: int | None, options: dict[str, object]) -> tuple[str, dict[str, object]]:
        refuse_unknown("reset option", options, ["goal"])
        arguments, index = self.arguments, options.get("goal")
        if index is None:
            index = self.goals.draw(
                arguments.split, arguments.division, arguments.sampling, self.np_random.random()
            )
        self.session = Session(self.goals, index, arguments, arguments.show_attrs)
        self.cluster = self.session.goal.number
        return self._show(None)

    def play_turn(self, reply: object) -> tuple[str, float, bool, bool, dict[str, object]]:
        session, error = self.session, None
        try:
            as_original = self.arguments.observation_mode in ("text", "text_rich")
            verb, argument = read_action(reply, as_original=as_original)
            if verb == "search":
                session.search(argument, self.np_random)
            # The prompt lists the clickables in quotes.
            elif not (session.click(argument) or (not as_original and session.click(argument.strip("'\"")))):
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

    def _show(self, error: str | None) -> tuple[str, dict[str, object]]:
        session, mode = self.session, self.arguments.observation_mode
        clickables = list(dict.fromkeys([*session.buttons(), *session.links()]))
        over = session.page == "done" or session.out_of_steps
        observation = brief_prompt(session, error) if mode == "brief" and not over else render(session, mode)
        if mode == "prompt" or (mode == "brief" and over):
            observation = prompt(
                [_TASK, observation.strip(), f"Clickables: {clickables}"], error, None if over else FORM
            )
        return observation, {
            "available_actions": {"has_search_bar": session.page == "search", "clickables": clickables},
            "task_score": session.score,
            "won": session.score == 1,
            "observation": self.state | {"error": error},
        }


# What OpenEnv clients see.


class WebShopAction(BaseModel):
    action: str = Field("", description="search or click")
    argument: str = Field("", description="the words, or one of the clickables")


class WebShopObservation(BaseModel):
    instruction: str
    page: str
    query: str
    selected_options: list[str]
    step_count: int
    error: str | None
    available_actions: dict[str, Any]
    task_score: float
    won: bool


SERVED = Served(WebShopAction, WebShopObservation, options={"goal": None})


class InNumbers(NumericForm):
    """Lets a numeric shopper play on the text pages."""

    def __init__(self, env: WebShopTextEnv) -> None:
        shared = {name: getattr(env.arguments, name) for name in ShopArguments.model_fields}
        self.game = WebShop(ShopArguments(**shared), 1)
        self._shoppers = weakref.WeakKeyDictionary[WebShopTextEnv, Shopper]()

    def forced_reply(self, env: WebShopTextEnv) -> str | None:
        return search_for_instruction(env.session) if env.session.page == "search" else None

    def observe(self, env: WebShopTextEnv) -> Array:
        if env not in self._shoppers or self._shoppers[env].session is not env.session:
            self._shoppers[env] = Shopper(env.session)
        seen: Array = np.empty_like(self.game.observations[0])
        self._shoppers[env].observe(seen)
        return seen

    def reply(self, env: WebShopTextEnv, action: Array) -> str:
        labels, choice = self._shoppers[env].labels, int(action)
        return f"click[{labels[choice] if 0 <= choice < len(labels) else ''}]"
