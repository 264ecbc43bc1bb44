"""Episodes, cut to what a page can hold."""

import json
import math

from rllib_envs.adapters.episodes import Transcript
from rllib_envs.experiments.envs.factory import with_ending
from rllib_envs.experiments.reports.names import Task
from rllib_envs.experiments.runs.transcripts import read_transcripts
from rllib_envs.experiments.runs.trials import TRANSCRIPTS_FILE, Trial

_KEPT_TRANSCRIPTS = 12
_STEPS_SHOWN, _CHARACTERS_SHOWN = 60, 4000


def kept_by(trial: Trial, task: Task) -> list[Transcript]:
    """From the `Transcripts` callback: the best, and samples across the run."""
    kept = list(read_transcripts(trial.path / TRANSCRIPTS_FILE))
    samples = [each for each in kept if each["kept_as"] == "sample"]
    chosen = samples[:: max(math.ceil(len(samples) / _KEPT_TRANSCRIPTS), 1)]
    return [short(each, task) for each in chosen + [each for each in kept if each["kept_as"] == "best"][:3]]


def short(transcript: Transcript, task: Task) -> Transcript:
    def cut(value: object) -> str | None:
        text = value if isinstance(value, str | None) else json.dumps(value)
        if text is None or len(text) <= _CHARACTERS_SHOWN:
            return text
        half = _CHARACTERS_SHOWN // 2
        return f"{text[:half]}\n[… {len(text) - _CHARACTERS_SHOWN:,} characters left out …]\n{text[-half:]}"

    steps = [
        step | {key: cut(step.get(key)) for key in ("observation", "reply", "refused")}
        for step in transcript["steps"][:_STEPS_SHOWN]
    ]
    final = transcript["final_observation"]
    final = next(iter(final.values())) if isinstance(final, dict) else final
    shown = {"steps": steps, "more": len(transcript["steps"]) > _STEPS_SHOWN, "final_observation": cut(final)}
    return with_ending(transcript, task.env, task.arguments) | shown | {"evaluation": None}
