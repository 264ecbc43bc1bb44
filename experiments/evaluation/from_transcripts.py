"""The evaluation that a file of transcripts holds."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from rllib_envs import registry
from rllib_envs.adapters.episodes import Transcript
from rllib_envs.core.episodes import EpisodeResults
from rllib_envs.core.task import RETURN, EnvSpec, Metric
from rllib_envs.experiments.envs.text import TextFactory, UsageStats
from rllib_envs.experiments.errors import EvaluationFailed
from rllib_envs.experiments.evaluation.evaluator import Evaluator, PlayedBaselines
from rllib_envs.experiments.evaluation.policies import Scripted, Seating
from rllib_envs.experiments.evaluation.result import About, Evaluation
from rllib_envs.experiments.evaluation.statistics import tabulate
from rllib_envs.experiments.plan import MAX_EPISODES, Plan
from rllib_envs.experiments.runs.transcripts import difference_of
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.spec.identity import episodes_id
from rllib_envs.utils.errors import InputError


def evaluation_in(
    path: Path, transcripts: Sequence[Transcript], played_baselines: PlayedBaselines
) -> tuple[Evaluation, EpisodeResults, EnvSpec]:
    """Where the env is still here, with the same data, it is what `eval` showed. Otherwise it has the means alone."""
    about = transcripts[0].get("evaluation") or {}
    if about and any(difference_of(about, each.get("evaluation") or {}) for each in transcripts):
        raise InputError(f"{path} mixes several evaluations, whose episodes cannot share one mean")
    env, arguments = about.get("env", ""), about.get("env_config", {})
    labels, spec = transcripts[0].get("labels"), registry.find_spec(env) or EnvSpec(id=env)
    with contextlib.suppress(InputError):  # its data may have gone
        spec = spec.given(arguments)
    if labels or not spec.is_declared:
        first = Metric(next(iter(transcripts[0]["outcome"]), RETURN))
        spec = dataclasses.replace(spec, metrics=[Metric(**label) for label in labels or ()] or [first])
    stats = UsageStats(spec.invalid)
    for transcript in transcripts:
        stats.add(transcript)
    planned = max(max(each.get("planned", 0), each["episode"] + 1) for each in transcripts)
    numbers = range(planned) if about and planned <= MAX_EPISODES else sorted(stats.outcomes)
    row: About = {"seed": None, "policy": about.get("policy", ""), "usage": stats.usage()}
    row["episodes_id"] = about.get("episodes_id") or episodes_id(env, arguments, [], about.get("data"))
    with contextlib.suppress(InputError, EvaluationFailed):
        if envs := _env_of(path, transcripts[0], spec, len(numbers)):
            results, evaluator = (
                envs.results_of(stats, numbers),
                Evaluator(Seating(envs), played_baselines=played_baselines),
            )
            is_alike = envs.episodes_id == row["episodes_id"] and " against " not in row["policy"]
            baselines = (
                evaluator.baselines(but=Scripted(row["policy"], envs)) if is_alike and envs.is_ordered else {}
            )
            return evaluator.beside_baselines([(row, results)], baselines), results, envs.spec
    results = stats.results(numbers)
    return {**tabulate(spec, {}, [(row, results)], {}), "env_config": arguments}, results, spec


def _env_of(path: Path, transcript: Transcript, spec: EnvSpec, episodes: int) -> TextFactory | None:
    """A file may be anyone's, so nothing that it names is run."""
    if not spec.is_text or not (about := transcript.get("evaluation")):
        return None
    fields = {key: about[key] for key in about.keys() & {"env", "env_config", "training"}}
    envs = Plan(
        Experiment.parse(fields | {"evaluation": {"final_episodes": episodes}}, str(path)).untrusted(path)
    ).envs
    if not isinstance(envs, TextFactory) or envs.spec.headline != spec.headline:
        return None
    envs.is_ordered = about.get("is_ordered", True)
    return envs
