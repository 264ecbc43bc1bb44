"""From a name to a policy in its seats, for every command that takes one."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from rllib_envs import registry
from rllib_envs.adapters.user_env import UserTextEnv
from rllib_envs.core.plugin import Baseline
from rllib_envs.core.policy import Agent, MultiAgentPolicy, Policy
from rllib_envs.experiments.algorithms.language_models import (
    ENDPOINT,
    LOCAL,
    READERS,
    ModelSettings,
    is_language_model,
    local_model,
    local_model_id,
)
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.experiments.evaluation.endpoint import Endpoint
from rllib_envs.experiments.plan import Plan, algorithm_of
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, Source
from rllib_envs.experiments.spec.identity import digest
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import add_to_path, import_named
from rllib_envs.utils.sources import callable_digest
from rllib_envs.utils.storage import is_uri

if TYPE_CHECKING:
    from rllib_envs.grpo.config import GRPOConfig

# A baseline's name, a run, a checkpoint, `module:name`, `hf:MODEL` or `openai:MODEL@URL`; or the thing itself.
Named: TypeAlias = Source | Callable[..., Any] | Policy

_FORMS = "a policy can also be a run, a checkpoint, module:function, hf:MODEL or openai:MODEL@URL"
_PACE = {"batch", "timeout", "retries"}  # the settings that do not change what a model says


class Contender(ABC):
    """What a name stands for, in one env."""

    model: str | None = None  # for a language model, `LOCAL` or `ENDPOINT`

    def __init__(self, name: Named, envs: EnvFactory) -> None:
        self.envs = envs
        self.label = (
            str(name)
            if isinstance(name, str | os.PathLike)
            else getattr(name, "__name__", type(name).__name__)
        )

    @abstractmethod
    def seat(self, agents: Sequence[Agent], settings: ModelSettings) -> Policy: ...

    @abstractmethod
    def content(self) -> object:
        """Changes whenever the policy does, and not when it is moved or renamed."""

    def starting_points(self) -> dict[str, Policy]:
        return {}

    def training_arguments(self) -> dict[str, object]:
        """Those of the env that it trained in, defaults included, if that is known and of this task."""
        return {}


class Scripted(Contender):
    def seat(self, agents: Sequence[Agent], settings: ModelSettings) -> Policy:
        baselines = _baselines_for(self.envs, agents)
        for name, baseline in baselines.items():
            if name.lower() == self.label.lower():
                return self.envs.script(baseline)
        raise InputError(f"{unknown('policy', self.label, baselines)} ({_FORMS})")

    def content(self) -> object:
        return self.label.lower()


class Trained(Contender):
    def __init__(self, source: Source, envs: EnvFactory, explore: bool = False) -> None:
        from rllib_envs.experiments.algorithms.checkpoint import Checkpoint  # which needs Ray and torch

        super().__init__(source, envs)
        self.checkpoint, self._explore = Checkpoint(source), explore
        self._algorithm = algorithm_of(self.checkpoint)
        self.model = self._algorithm.plays_as

    def seat(self, agents: Sequence[Agent], settings: ModelSettings) -> Policy:
        return self._algorithm.load_policy(self.checkpoint, self.envs, agents, settings, self._explore)

    def content(self) -> object:
        return self.checkpoint.policy_id

    def starting_points(self) -> dict[str, Policy]:
        return self._algorithm.starting_points(self.checkpoint)

    def training_arguments(self) -> dict[str, object]:
        env, given = self.checkpoint.config.get("env"), self.checkpoint.config.get("env_config", {})
        if not isinstance(env, str):  # its config then names the env that it wraps
            env, given = given.get("name"), given.get("arguments", {})
        if not (spec := registry.find_spec(env)) or spec.task != self.envs.spec.task:
            return {}
        return {name: given.get(name, field.default) for name, field in spec.settings.model_fields.items()}


class LanguageModel(Contender):
    """It is loaded once, however many seats it takes."""

    def __init__(self, name: str, envs: EnvFactory) -> None:
        super().__init__(name, envs)
        envs.require_text("language models are")
        kind, _, self._name = name.partition(":")
        self.model = LOCAL if kind.lower() == "hf" else ENDPOINT
        self._policy: Policy | None = None

    def seat(self, agents: Sequence[Agent], settings: ModelSettings) -> Policy:
        if not self._policy and self.model == LOCAL:
            self._policy = local_model(self._name, settings, self.envs.spec.id, self.envs.arguments)
        self._policy = self._policy or Endpoint(self._name, settings)
        return self._policy

    def content(self) -> object:
        return local_model_id(self._name) if self.model == LOCAL else self._name


class UserCode(Contender):
    def __init__(self, name: Named, envs: EnvFactory) -> None:
        super().__init__(name, envs)
        self._given: Any = import_named(name, os.getcwd(), "the policy") if isinstance(name, str) else name
        self._content = callable_digest(self._given)  # now, since playing may change what it holds

    def seat(self, agents: Sequence[Agent], settings: ModelSettings) -> Policy:
        try:
            given = self._given() if isinstance(self._given, type) else self._given
            if not isinstance(given, Policy):
                inspect.signature(given).bind(None)
        except TypeError as error:
            raise InputError(
                f"the policy {self.label!r} is not a function of {self.envs.policy_input}, "
                f"nor a class with reset and act: {error}"
            ) from None
        return self.envs.user_policy(given, self.label)

    def content(self) -> object:
        return self._content


def _baselines_for(envs: EnvFactory, agents: Sequence[Agent]) -> dict[str, Baseline]:
    has_one_role = len(set(map(envs.role_of, agents))) == 1
    return {**envs.baselines, **(envs.opponents(agents[0]) if has_one_role else {})}


def is_baseline(name: Named, envs: EnvFactory) -> bool:
    known = {each.lower() for agent in envs.agents for each in _baselines_for(envs, [agent])}
    return isinstance(name, str) and name.lower() in known


def find(name: Named, envs: EnvFactory, explore: bool = False) -> Contender:
    """`explore` is for a trained policy."""
    if isinstance(name, os.PathLike):
        return Trained(name, envs, explore)
    if not isinstance(name, str):
        return UserCode(name, envs)
    is_path = is_uri(name) or os.path.exists(os.path.expanduser(name)) or ("/" in name and ":" not in name)
    if is_baseline(name, envs) or not (is_path or ":" in name):
        return Scripted(name, envs)
    if is_path:
        return Trained(name, envs, explore)
    return LanguageModel(name, envs) if is_language_model(name) else UserCode(name, envs)


def settings_for(
    contenders: Iterable[Contender],
    given: ModelSettings,
    envs: EnvFactory,
    overrides: Overrides | None = None,
) -> ModelSettings:
    """Adds the experiment's prompt. A setting that was asked for, and that none of them reads, is refused."""
    prompt, models = (
        envs.experiment.prompt.model_dump(exclude_defaults=True),
        {each.model for each in contenders},
    )
    is_prompted = any(key.lower().startswith("prompt") for key in overrides or ())
    for name in sorted({*given.model_fields_set, *(prompt if is_prompted else ())}):
        envs.require_text(f"{name} has no effect here: it is")
        if name in READERS and models.isdisjoint(READERS[name]):
            raise InputError(f"{name} has no effect here; it needs {' or '.join(READERS[name])}")
    return given.over(prompt)


class Seating:
    """Seats one policy after another against the same opponent: the one that is given, or else the experiment's."""

    def __init__(
        self, envs: EnvFactory, opponent: Contender | None = None, settings: ModelSettings | None = None
    ) -> None:
        self.envs, self.settings = envs, settings or ModelSettings()
        # A run's opponent plays as it did in training.
        self._opponent_settings = self.settings if opponent else ModelSettings()
        named = envs.experiment.opponent
        self.opponent = opponent or (find(named, envs) if named else None)
        self.seats = envs.agents[:1] if opponent and not named else envs.seats
        self._others = [agent for agent in envs.agents if agent not in self.seats]
        if opponent and not self._others:
            raise InputError(f"{envs.spec.id} has one agent, so there is no opponent to choose")

    def player(self, contender: Contender) -> Policy:
        return contender.seat(self.seats, self.settings)

    def with_opponent(self, player: Policy) -> Policy:
        if not self.opponent:
            return player
        rest = self.opponent.seat(self._others, self._opponent_settings)
        return MultiAgentPolicy(dict.fromkeys(self.seats, player) | dict.fromkeys(self._others, rest))

    def seated(self, contender: Contender) -> Policy:
        return self.with_opponent(self.player(contender))

    def policy_id(self, contender: Contender) -> str:
        """Covers who is in each seat, and whatever a language model is told."""
        players = [contender, *filter(None, [self.opponent])]
        settings = self.settings.model_dump(mode="json", exclude=_PACE, exclude_defaults=True)
        return digest(
            [each.content() for each in players],
            self.seats,
            settings if any(each.model for each in players) else {},
        )


def policy_in_training(name: str, config: "GRPOConfig", agents: Sequence[Agent]) -> Policy:
    """Makes a teacher or an opponent, for `GRPOConfig`."""
    add_to_path(config.module_folder)
    env, arguments = config.env, dict(config.env_config)
    if env is UserTextEnv:
        env, arguments = arguments["name"], arguments["arguments"]
    elif not registry.find_spec(env):
        raise InputError(f"warm_start and opponent need the id of an installed task's env, and not {env}")
    envs = Plan(Experiment(env=env, env_config=arguments)).envs
    return find(name, envs).seat(agents, ModelSettings())
