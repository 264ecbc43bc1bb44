"""What makes two results be of the same episodes. It is told by content, and needs no env to be built."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from rllib_envs import registry
from rllib_envs.utils.errors import InputError


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def episodes_id(
    env: str, arguments: Mapping[str, Any], paths: list[str], data: str | None, *more: object
) -> str:
    """An argument counts the same whether it is given or left at its default.

    `data` is a fingerprint of what the `paths` among the arguments hold, and takes their place. `more` is whatever
    else decides the episodes, such as the env's code.
    """
    spec = registry.find_spec(env)
    paths = [*paths, *(spec.settings.path_fields() if spec else ())]
    files = {key: value for key, value in arguments.items() if key in paths and value}
    others = {key: value for key, value in arguments.items() if key not in paths}
    with contextlib.suppress(InputError):  # its arguments may not be whole without their files
        if spec:
            given, default = (
                spec.settings.parse(each, env).model_dump(mode="json", exclude_defaults=True)
                for each in (others, {})
            )
            others = {key: given.get(key) for key in given | default if given.get(key) != default.get(key)}
    return digest(env, others, data if data and files else files, [each for each in more if each])
