"""Language models as text policies: their settings, and which names stand for one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from rllib_envs import registry
from rllib_envs.core.policy import Policy
from rllib_envs.grpo.settings import Decoding
from rllib_envs.text.chat import JsonObject, Prompting
from rllib_envs.utils.files import digest_of, is_clutter, read_record
from rllib_envs.utils.terminal import say_once

ABOUT_FILE, ABOUT_FORMAT = "rllib_envs.json", 2  # beside an exported adapter

LOCAL, ENDPOINT = "hf:MODEL", "openai:MODEL"
# Each setting, with the kinds of model that read it.
READERS = {
    **dict.fromkeys(("max_tokens", "temperature", "seed", *Prompting.model_fields), (LOCAL, ENDPOINT)),
    **dict.fromkeys(("timeout", "retries", "extra_body"), (ENDPOINT,)),
    "constrain": (LOCAL,),
}
_SET_ELSEWHERE = {
    *("model", "messages", "stream", "n"),
    *("max_tokens", "max_completion_tokens", "temperature", "seed", "chat_template_kwargs"),
}


def _only_extra(fields: JsonObject) -> JsonObject:
    if taken := sorted(fields.keys() & _SET_ELSEWHERE):
        raise ValueError(f"{taken[0]} cannot be given here, since the evaluation and its settings decide it")
    return fields


class ModelSettings(Prompting):
    batch: int = Field(16, ge=1, le=1024, description="episodes, and so calls, in progress at once")
    max_tokens: PositiveInt = Field(512, description="the longest reply")
    temperature: float = Field(0.0, ge=0, description="0 is greedy")
    seed: int = Field(0, description="decides the draws above temperature 0")
    constrain: bool = Field(False, description="hold a local model to the env's valid replies")
    timeout: PositiveFloat = Field(120.0, description="seconds to wait for each try at an endpoint")
    retries: int = Field(
        4, ge=0, le=100, description="further tries after a rate limit, time-out or empty reply"
    )
    extra_body: Annotated[JsonObject, AfterValidator(_only_extra)] = Field(
        {},
        description="more fields for an endpoint's requests, such as `reasoning_effort`; null leaves one out",
    )

    def over(self, defaults: Mapping[str, object]) -> Self:
        """With these values for the settings that were not given."""
        return self.parse(dict(defaults) | self.model_dump(exclude_unset=True), "eval")

    def decoding(self) -> Decoding:
        return Decoding(**{name: getattr(self, name) for name in Decoding.model_fields})


def is_language_model(name: str) -> bool:
    return name.lower().startswith(("hf:", "openai:"))


def local_model(name: str, settings: ModelSettings, env_id: str, env_config: Mapping[str, object]) -> Policy:
    """A Hugging Face model or adapter, on a GPU if there is one. An exported adapter brings its own settings."""
    from rllib_envs.grpo.cache import CacheSettings  # these need torch
    from rllib_envs.grpo.chat_tokenizer import ChatTokenizer
    from rllib_envs.grpo.engine import Engine
    from rllib_envs.grpo.loading import file_of, load_for_inference
    from rllib_envs.grpo.policy import ModelPolicy
    from rllib_envs.grpo.sharing import SharingEngine, why_unshared

    if path := file_of(name, ABOUT_FILE):
        about = read_record(path, ABOUT_FORMAT)
        settings = settings.over(about["settings"])
        warn_of_other_prompts(name, (about["env"], about["env_config"]), (env_id, env_config))
    model, tokenizer = load_for_inference(name)
    chat, cache = ChatTokenizer(tokenizer, model), CacheSettings()
    is_plain = model.config.is_encoder_decoder or why_unshared(model, cache)
    engine = Engine(model, chat.padding) if is_plain else SharingEngine(model, chat.padding, cache, model)
    return ModelPolicy(engine, chat, settings, settings.decoding())


def local_model_id(name: str) -> object:
    """Identifies a folder by its files, and a model on the hub by its commit."""
    from rllib_envs.grpo.loading import ADAPTER_CONFIG, file_of

    if (folder := Path(name).expanduser()).is_dir():
        return [
            digest_of(path)
            for path in sorted(folder.iterdir())
            if path.is_file() and not is_clutter(path.name)
        ]
    config = file_of(name, ADAPTER_CONFIG) or file_of(name, "config.json")
    return name, config and config.parent.name


def warn_of_other_prompts(
    name: object, trained: tuple[str, Mapping[str, object]], played: tuple[str, Mapping[str, object]]
) -> None:
    """An adapter is tied to the prompts that it learnt on."""
    spec, now = registry.find_spec(trained[0]), registry.find_spec(played[0])
    if not spec or not now or spec.task != now.task:
        return
    if spec.id != played[0] and spec.id.rpartition("-v")[0] == played[0].rpartition("-v")[0]:
        say_once(f"{name} was trained on {spec.id}, whose rules differ; to match, use that id")
    known = now.settings.model_fields
    for key in trained[1].keys() & known.keys() - played[1].keys() - {"split"}:
        if isinstance(value := trained[1][key], str | int | float) and value != known[key].default:
            say_once(
                f"{name} was trained with {key} = {json.dumps(value)}; to match, add --set env_config.{key}={value}"
            )
