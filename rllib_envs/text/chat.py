"""What a language model is sent for a turn, in evaluation and training alike."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator, Field, JsonValue

from rllib_envs.core.settings import Checked
from rllib_envs.core.streams import derive_seed
from rllib_envs.text.turns import Turn
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import read_text
from rllib_envs.utils.storage import local

MAX_EXAMPLE_BYTES = 1 << 20
_NO_REPLY = "(no reply)"  # in the history, since several servers refuse an empty message

Message: TypeAlias = dict[str, str]
# On the command line it is JSON text.
JsonObject: TypeAlias = Annotated[
    dict[str, JsonValue],
    BeforeValidator(lambda given: json.loads(given) if isinstance(given, str) else given),
]


def _messages_in(path: Path) -> list[object]:
    """Reads JSON lines with `messages`, as `record` writes them, and leaves out their system prompts."""
    messages = []
    for number, line in enumerate(read_text(path, MAX_EXAMPLE_BYTES).split("\n"), 1):
        try:
            chat = json.loads(line)["messages"] if line.strip() else []
            messages += [message for message in chat if message["role"].lower() != "system"]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f'line {number} of {path} is not a JSON object with "messages", each with a role and content'
            ) from None
    if not messages:
        raise InputError(f"{path} has no examples")
    return messages


def _examples(given: object) -> list[dict[str, object]]:
    if isinstance(given, str | os.PathLike):
        given = _messages_in(local(given, once=True))
    if not isinstance(given, list | tuple) or not all(isinstance(message, Mapping) for message in given):
        raise ValueError("give a file of JSON lines, or a list of messages")
    messages = [{"role": str(each.get("role")).lower(), "content": each.get("content")} for each in given]
    if [message["role"] for message in messages] != ["user", "assistant"] * (len(messages) // 2):
        raise ValueError("the roles must be user and assistant by turns, and end with assistant")
    return messages


class Prompting(Checked):
    system: str = Field("", description="a system prompt")
    examples: Annotated[list[Message], BeforeValidator(_examples)] = Field(
        [], description="few-shot examples: a file that `record` wrote, or a list of messages"
    )
    history: bool = Field(False, description="also send the agent's earlier turns of the episode")
    chat_template_kwargs: JsonObject = Field(
        {}, description="arguments of the model's chat template, such as `enable_thinking`"
    )

    def messages(self, turn: Turn) -> list[Message]:
        messages = [_message("system", self.system)] if self.system else []
        messages += self.examples
        for observation, reply in turn.history if self.history else ():
            messages += [_message("user", observation), _message("assistant", reply_text(reply) or _NO_REPLY)]
        return [*messages, _message("user", turn.observation)]


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How a model's replies were drawn."""

    max_tokens: int
    temperature: float | None  # None where the server refused it, and used its default
    seed: int | None  # likewise
    extra_body: dict[str, JsonValue] = dataclasses.field(
        default_factory=dict
    )  # other fields that a server took
    not_applied: list[str] = dataclasses.field(default_factory=list)  # fields that it refused or ignores


def seed_for(turn: Turn, seed: int) -> int:
    """The seed of one reply. It follows from the episode and the turn, so batching does not change it."""
    return derive_seed(seed, turn.episode_id, turn.agent, len(turn.history))


def reply_text(reply: object) -> str:
    """A script may reply with the fields of its move."""
    return str(reply) if isinstance(reply, str) else json.dumps(reply, default=str)


def assistant_message(reply: object) -> Message:
    return _message("assistant", reply_text(reply))


def _message(role: str, text: str) -> Message:
    return {"role": role, "content": text.encode(errors="replace").decode()}  # without lone surrogates
