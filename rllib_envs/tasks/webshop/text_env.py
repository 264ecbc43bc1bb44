"""`WebShopText-v0`: `search[...]` and `click[...]` on the original's pages."""

import weakref
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, model_validator

from rllib_envs.core.compiled import Array
from rllib_envs.core.outcomes import schema_of
from rllib_envs.core.settings import Location, lower_keys
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.webshop.actions import read_action
from rllib_envs.tasks.webshop.baselines import search_for_instruction
from rllib_envs.tasks.webshop.features import Shopper
from rllib_envs.tasks.webshop.game import WebShop
from rllib_envs.tasks.webshop.goals import VERL_BATCH, VERL_EPISODES, Goals, goals_of, verl_draws
from rllib_envs.tasks.webshop.pages import brief_clickables, brief_prompt, render
from rllib_envs.tasks.webshop.prompts import Prompter, label_meant
from rllib_envs.tasks.webshop.session import OUTCOME_FIELDS, Session, ShopArguments, catalogue_label
from rllib_envs.text.env import TextEnv
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.numeric_form import NumericForm
from rllib_envs.text.served import Served
from rllib_envs.utils.errors import InputError, refuse_unknown

_MAX_DRAWS = 1_000_000
_FOR_PROMPTS = ("history", "template", "first_template")


class TextArguments(ShopArguments):
    sampling: Literal["weight", "uniform", "product", "verl-agent"] = Field(  # type: ignore[assignment]
        "weight",
        description="how `reset` draws a goal: by the original's weights, evenly, evenly over products, "
        "or as verl-agent's validation does",
    )
    observation_mode: Literal["text", "text_rich", "prompt", "brief"] = Field(
        "text",
        description="the original's two page formats; `prompt`, which explains the task around `text_rich`; "
        "or `brief`, a short prompt for small models, which lists the first three results",
    )
    history: int = Field(
        0, ge=0, le=100, description="how many earlier pages and actions to show; it implies `prompt` mode"
    )
    template: Location | None = Field(None, description="a file with your own prompt; so does this")
    first_template: Location | None = Field(None, description="another, for a prompt that has no history")
    show_attrs: bool = Field(False, description="give products an Attributes page")
    max_steps: int | None = Field(100, ge=1, description="steps until the episode is truncated")

    @model_validator(mode="before")
    @classmethod
    def _implies_prompt_mode(cls, given: Mapping[str, object]) -> dict[str, object]:
        fields = lower_keys(given)
        return {"observation_mode": "prompt"} | fields if any(map(fields.get, _FOR_PROMPTS)) else fields

    @property
    def is_original(self) -> bool:
        """Whether pages are shown, and actions read, as in the original."""
        return self.observation_mode in ("text", "text_rich")

    def idle_arguments(self) -> dict[str, str]:
        if self.observation_mode != "prompt":
            given = [name for name in _FOR_PROMPTS if getattr(self, name)]
            return dict.fromkeys(given, 'observation_mode="prompt"')
        return {"first_template": "template"} if self.first_template and not self.template else {}


class WebShopTextEnv(TextEnv):
    arguments: TextArguments
    session: Session

    def __init__(self, arguments: TextArguments) -> None:
        super().__init__(arguments)
        self.goals = arguments.load_goals()
        self._prompter = Prompter(arguments.history, arguments.template, arguments.first_template)
        self.outcome_schema = {**schema_of(OUTCOME_FIELDS), "catalogue": (catalogue_label(self.goals),)}

    @property
    def state(self) -> dict[str, object]:
        session = self.session
        return {
            "instruction": session.goal.instruction,
            "page": session.page,
            "query": session.query,
            "selected_options": session.selected_options(),
            "step_count": session.steps,
        }

    def fingerprint(self) -> str:
        data, templates = self.goals.catalogue.fingerprint(), self._prompter.templates
        return f"{derive_seed(data, templates):016x}" if any(templates) else data

    def evaluation_options(self, episode: int) -> dict[str, object] | None:
        """Goals in their order, so that none repeats until all are played. Uneven sampling has to draw them."""
        if self.arguments.sampling != "uniform":
            return {"draw": episode} if self.arguments.sampling == "verl-agent" else None
        goals = self.goals.split(self.arguments.split, self.arguments.division)
        return {"goal": int(goals[episode % len(goals)])}

    def valid_replies(self) -> tuple[str, ...]:
        """The only search is for the instruction, as the baselines' is.

        On a brief page, each group of options is chosen from once, so a small model cannot click in it for ever.
        """
        session = self.session
        if session.page == "search":
            return (search_for_instruction(session),)
        labels = session.clickables()
        if self.arguments.observation_mode == "brief":
            options = session.links() if session.page == "item" else {}
            settled = {label for label, (group, _) in options.items() if group in session.selected}
            labels = [label for label in brief_clickables(session) if label not in settled]
        return tuple(f"click[{label}]" for label in dict.fromkeys(labels) if label)

    def start_episode(self, seed: int | None, options: dict[str, object]) -> tuple[str, dict[str, object]]:
        arguments, goals, index = self.arguments, self.goals, options.get("goal")
        is_verls = arguments.sampling == "verl-agent"
        refuse_unknown("reset option", options, ["goal", "draw"] if is_verls else ["goal"])
        if index is None and is_verls:
            goals, index = self._verl_goal(options.get("draw", int(self.np_random.integers(VERL_EPISODES))))
        elif index is None:
            index = goals.draw(
                arguments.split, arguments.division, arguments.sampling, self.np_random.random()
            )
        self.session = Session(goals, index, arguments, arguments.show_attrs)
        self.cluster = self.session.goal.number
        self._prompter.forget()
        return self._show(None)

    def _verl_goal(self, draw: object) -> tuple[Goals, int]:
        """Each of verl-agent's workers has prices and a shuffle of its own."""
        if type(draw) is not int or not 0 <= draw < _MAX_DRAWS:
            raise InputError(f"draw must be an integer from 0 to {_MAX_DRAWS - 1:,}, not {draw!r}")
        arguments, worker = self.arguments, draw % VERL_BATCH
        seeds = arguments.price_seed + worker, arguments.shuffle_seed + worker
        goals = goals_of(self.goals.catalogue, arguments.goals, *seeds)
        indices = goals.split(arguments.split, arguments.division)
        return goals, int(indices[verl_draws(arguments.shuffle_seed, len(indices), VERL_BATCH, draw + 1)[-1]])

    def play_turn(self, reply: object) -> tuple[str, float, bool, bool, dict[str, object]]:
        session, error, is_original = self.session, None, self.arguments.is_original
        try:
            verb, argument = read_action(reply, as_original=is_original)
        except InvalidReply as problem:
            verb, argument, error = "", "", str(problem)
        self._prompter.remember(session, f"{verb}[{argument}]" if verb else "")
        if verb == "search":
            session.search(argument, self.np_random)
        elif verb and not (session.click(argument) or (not is_original and self._click_as_listed(argument))):
            error = "this page has nothing of that name to click"
        session.count_step(error is None)
        observation, info = self._show(error)
        bought = session.page == "done"
        if bought:
            info["reward_parts"] = session.parts
        if session.is_over:
            info["outcome"] = session.outcome() | {"catalogue": catalogue_label(self.goals)}
        return observation, session.payment, bought, session.out_of_steps, info

    def _click_as_listed(self, written: str) -> bool:
        """The search button is listed too, and does nothing."""
        label = label_meant(written, self.session)
        return self.session.click(label) or label == self.session.page == "search"

    def _show(self, error: str | None) -> tuple[str, dict[str, object]]:
        session, mode = self.session, self.arguments.observation_mode
        if self.arguments.is_original:
            observation = render(session, mode)
        elif mode == "brief" and not session.is_over:
            observation = brief_prompt(session, error)
        else:
            observation = self._prompter.prompt(session, error)
        return observation, {
            "available_actions": {
                "has_search_bar": session.page == "search",
                "clickables": session.clickables(),
            },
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
        shared = {
            name: getattr(env.arguments, name) for name in ShopArguments.model_fields if name != "sampling"
        }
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
