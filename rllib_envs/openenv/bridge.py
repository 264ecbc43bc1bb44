"""`OpenEnv-v0`: any OpenEnv environment as a Gymnasium env."""

import collections
import json
import math
import os
from collections.abc import Mapping
from typing import Annotated, Literal, Self, cast

import gymnasium as gym
from pydantic import BeforeValidator, Field, InstanceOf, PositiveFloat, PositiveInt, model_validator

from rllib_envs.core.compiled import Array
from rllib_envs.core.lifecycle import ENV_FAILURE, no_episode
from rllib_envs.core.settings import Settings
from rllib_envs.openenv import tools
from rllib_envs.openenv.encodings import Codec, Flat, Masked, field_at
from rllib_envs.openenv.schemas import OMIT, Derivation, Schema
from rllib_envs.openenv.sessions import (
    JsonObject,
    LocalSession,
    Named,
    Refused,
    RemoteSession,
    Reply,
    ServerUnavailable,
)
from rllib_envs.text.env import prompt, text_spaces
from rllib_envs.text.errors import InvalidReply
from rllib_envs.text.replies import json_object
from rllib_envs.utils.errors import InputError, refuse_unknown, unknown
from rllib_envs.utils.finite import require_finite
from rllib_envs.utils.terminal import say_once

_Space = Literal["json"] | dict[str, object] | InstanceOf[gym.Space[object]]
_KINDS: dict[str, type] = {"boolean": bool, "integer": float, "number": float}


class BridgeArguments(Settings):
    url: str | None = Field(None, description="a server's address; a token is read from `OPENENV_TOKEN`")
    env_class: Named | None = Field(None, description="or an `Environment` class, or its `module:Class`")
    env_kwargs: dict[str, object] = Field({}, description="that class's arguments")
    action_class: Named | None = Field(None, description="its action's class, if `step` does not name it")
    observation_class: Named | None = Field(
        None, description="its observation's, if that is not what `reset` returns"
    )
    action_space: _Space = Field({}, description="overrides by field, or `json` for text")
    observation_space: _Space = Field({}, description="the same")
    action_mask: str | None = Field(
        None, description="the observation's field that lists the legal actions, such as `legal_actions`"
    )
    flatten: bool = Field(True, description="`false` gives `Dict` spaces that mirror the schemas")
    outcome: Annotated[tuple[str, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)] = Field(
        (), description="fields of the last observation to report, such as `won` or `metadata.level`"
    )
    reset_kwargs: dict[str, object] = Field({}, description="sent with every reset, as are `reset`'s options")
    max_steps: PositiveInt = Field(1000, description="steps until the episode is truncated")
    timeout: PositiveFloat = Field(60.0, description="seconds to wait for each of the server's answers")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.url is None) == (self.env_class is None):
            raise ValueError("give either url or env_class")
        return self

    def uses_server(self) -> bool:
        return bool(self.url)

    def runs_code(self) -> list[str]:
        """A server would be sent the user's token."""
        named = (
            self.url and f"a client of {self.url}",
            self.env_class,
            self.action_class,
            self.observation_class,
        )
        return [str(each) for each in named if each]

    def idle_arguments(self) -> dict[str, str]:
        names = ("env_kwargs", "action_class", "observation_class") if self.url else ("timeout",)
        return {
            name: "env_class" if self.url else "url"
            for name in names
            if getattr(self, name) != type(self).model_fields[name].default
        }


class Bridge(gym.Env[object, object]):
    """An action that is refused earns 0 and uses a step. A server that fails truncates the episode."""

    def __init__(self, arguments: BridgeArguments) -> None:
        self._arguments = arguments
        self._session: RemoteSession | LocalSession
        if arguments.url:
            self._session = RemoteSession(arguments.url, os.environ.get("OPENENV_TOKEN"), arguments.timeout)
        else:
            assert arguments.env_class
            models = {"action": arguments.action_class, "observation": arguments.observation_class}
            self._session = LocalSession(
                arguments.env_class, arguments.env_kwargs, models, arguments.reset_kwargs
            )
        self._schemas = self._session.schemas()
        self._action, self._observation = codecs_for(self._schemas, arguments)
        self.observation_space, self.action_space = (
            codec.space if codec else text
            for codec, text in zip((self._observation, self._action), text_spaces(), strict=True)
        )
        self.mask_size = self._observation.size if isinstance(self._observation, Masked) else 0
        self._has_tools, self._tools = tools.takes_tool_calls(self._schemas["action"]), ""
        self.outcome_schema = {"invalid_actions": float, "interrupted": bool} | self._picked_kinds()
        self._last: Reply | None = None  # None between episodes
        self._steps = self._invalid_actions = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        super().reset(seed=seed)
        self._last, self._steps, self._invalid_actions = None, 0, 0
        # Always a seed, so that a seeded run is repeatable even across a lost session.
        chosen = int(self.np_random.integers(2**31)) if seed is None else seed
        arguments = {"seed": chosen} | self._arguments.reset_kwargs | (options or {})
        try:
            if self._has_tools and self._action is None and not self._tools:  # in an episode of its own
                self._session.reset(arguments)
                self._tools = tools.listing(self._session.step(tools.LIST_TOOLS))
            reply = self._session.reset(arguments)
        except Refused as refusal:
            raise InputError(f"the environment refuses to reset: {refusal}") from None
        self._last = reply
        return self._show(reply.observation, None, False)

    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        if self._last is None:
            raise no_episode()
        reply, error, lost = Reply(self._last.observation, self._last.metadata), None, False
        try:
            reply = self._session.step(self._decoded(action))
            if self._has_tools and (failure := tools.error_in(reply.observation)):
                raise InvalidReply(failure)
        except (Refused, InvalidReply) as refusal:
            error = str(refusal)[:1000]
            self._invalid_actions += 1
            if isinstance(refusal, Refused) and self._invalid_actions == 1 and self._action:
                cause = error.partition("\n")[0][:40]
                say_once(f"the environment refused an action, which earns 0: {cause}")
        except ServerUnavailable as outage:
            error, lost = str(outage), True
            say_once(f"an episode was cut short. {error}")
        self._steps += 1
        terminated = reply.done and not _is_time_limit(reply)
        truncated = not terminated and (reply.done or lost or self._steps >= self._arguments.max_steps)
        self._last = None if terminated or truncated else reply
        observation, info = self._show(reply.observation, error, self._last is None)
        if self._last is None:
            info["outcome"] = self._outcome(reply, lost)
        if lost:
            info[ENV_FAILURE] = error
        require_finite(reply.reward, "the environment", "a reward")
        return observation, reply.reward, terminated, truncated, info

    def action_mask(self) -> Array | None:
        """1 for each action that is legal now, or None if no field says."""
        if self._last and isinstance(self._observation, Masked):
            return self._observation.mask(self._last.observation)
        return None

    def close(self) -> None:
        self._last = None
        self._session.close()

    def _decoded(self, action: object) -> Mapping[str, object]:
        if self._action is None:
            fields = json_object(action, self._schemas["action"])
            return tools.as_call(fields) if self._has_tools else fields
        try:
            return cast(Mapping[str, object], self._action.decode(action))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise InvalidReply(f"the action is not in {self.action_space}: {error}") from None

    def _show(self, fields: JsonObject, error: str | None, over: bool) -> tuple[object, dict[str, object]]:
        # Not a dict, which Gymnasium's vector envs would take apart and fail to type.
        info: dict[str, object] = {"observation": collections.UserDict(fields)}
        info |= {"error": error} if error else {}
        if self._observation is None:
            text = json.dumps(fields, ensure_ascii=False)
            if self._action is None:
                form = f"a JSON object with this schema: {json.dumps(self._schemas['action'])}"
                text = prompt(
                    [self._tools, text], error, None if over else tools.FORM if self._tools else form
                )
            return text, info
        try:
            return self._observation.encode(fields), info
        except ValueError as misfit:
            self._last = None
            raise InputError(f"an observation does not fit observation_space, at {misfit}") from None

    def _picked_kinds(self) -> dict[str, type]:
        declared, kinds = self._schemas["observation"].get("properties", {}), {}
        for path in self._arguments.outcome:
            if path.partition(".")[0] not in {*declared, "metadata"}:
                raise unknown("outcome field", path, declared)
            if (kind := declared.get(path, {}).get("type")) in _KINDS:
                kinds[path] = _KINDS[kind]
        return kinds

    def _outcome(self, reply: Reply, lost: bool) -> dict[str, bool | float | str]:
        outcome: dict[str, bool | float | str] = dict.fromkeys(self.outcome_schema, math.nan)
        if lost:  # what the server last said is not how the episode would have ended
            return outcome | {"interrupted": True}
        served = reply.metadata.get("outcome")  # as our own server gives
        picked: dict[str, object] = (
            dict(served) if isinstance(served, dict) and not self._arguments.outcome else {}
        )
        for path in self._arguments.outcome:
            if isinstance(value := field_at(reply.observation, path), list | dict):
                raise InputError(f"the outcome field {path} must be a boolean, a number or a string")
            if value is None and "." in path:  # no schema has checked its spelling
                say_once(f"an episode ended without the outcome field {path}")
            picked[path.removeprefix("metadata.").replace(".", "_")] = value
        outcome["invalid_actions"] = 0.0
        outcome |= {
            name: value if isinstance(value, bool | str) else float(value)
            for name, value in picked.items()
            if isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value))
        }
        invalid = self._invalid_actions + float(outcome["invalid_actions"])
        return outcome | {"invalid_actions": invalid, "interrupted": False}


def _is_time_limit(reply: Reply) -> bool:
    """OpenEnv has only `done`. Envs that wrap Gymnasium's pass its flags on, as metadata or as fields."""
    given = reply.observation | reply.metadata
    if "terminated" in given:
        return bool(given.get("truncated") and not given["terminated"])
    return bool(reply.metadata.get("truncated") or reply.metadata.get("TimeLimit.truncated"))


def codecs_for(
    schemas: Mapping[str, Schema], arguments: BridgeArguments
) -> tuple[Codec | None, Codec | None]:
    """The action's and the observation's, or None for JSON text."""
    given = {"action": arguments.action_space, "observation": arguments.observation_space}
    if (mask := arguments.action_mask) and not mask.startswith("metadata."):
        refuse_unknown(
            "action_mask field", [mask.partition(".")[0]], schemas["observation"].get("properties", {})
        )
        if isinstance(given["observation"], dict):
            given["observation"] = {mask: OMIT} | given["observation"]
    derived = {
        side: Derivation(schemas[side], overrides, side == "action", keeps_text=not arguments.flatten)
        for side, overrides in given.items()
        if not isinstance(overrides, str)
    }
    if problems := [derivation.problem for derivation in derived.values() if derivation.problem]:
        raise InputError(
            f"the schemas do not bound every field, and a bound is never guessed. Give {' and '.join(problems)}. "
            'Or set a field to "omit", or a whole space to "json" for text.'
        )
    for side, derivation in derived.items():
        if derivation.left_out:
            say_once(
                f"the {side} space holds numbers only, so it leaves out: {', '.join(derivation.left_out)}"
            )
    action, observation = (
        None
        if side not in derived
        else Flat(derived[side].codec, side == "action")
        if arguments.flatten
        else derived[side].codec
        for side in given
    )
    return action, Masked(mask, observation, action) if mask else observation
