"""A sentence on how an episode ended."""

import contextlib
from collections.abc import Mapping
from typing import Any

from rllib_envs import registry
from rllib_envs.adapters.episodes import Transcript


def with_ending(transcript: Transcript, env: str, arguments: Mapping[str, Any]) -> Transcript:
    """One that is stored already is kept, since the task may no longer be installed."""
    if "ending" in transcript:
        return transcript
    ending = f"The episode ended with a return of {transcript['return']:.4g}."
    if (spec := registry.find_spec(env)) and spec.ending:
        with contextlib.suppress(
            ValueError, LookupError
        ):  # its data may have gone, or it was played on another task
            ending = spec.load("ending")(spec.parse(arguments), transcript)
    return transcript | {"ending": ending}
