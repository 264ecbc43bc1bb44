"""The metrics in one iteration's result that are worth drawing."""

from collections.abc import Iterable, Mapping
from typing import Any

from rllib_envs.experiments.runs.trials import Result, mean_return

_LEARNING = ("entropy", "policy_loss", "vf_loss", "vf_explained_var")


def curve_values(result: Result, payoffs: Iterable[str] = ()) -> dict[str, Any]:
    """`score`, and means and rates under `validation/`, `training/` and `learner/`.

    Each label gets the curves of the roles' `payoffs`, or else of the first outcome.
    """
    metrics = {"score": result["score"]} if "score" in result else {}
    sides = {"validation": result.get("evaluation", {}), "training": result}
    for side, results in sides.items():
        runners = results.get("env_runners", {})
        for group in runners.values():
            if isinstance(group, Mapping) and "episodes" in group:
                metrics |= _outcome_metrics(group, side, payoffs)
        length = runners.get("episode_len_mean", results.get("episode_len_mean"))
        means = {"episode_return_mean": mean_return(results), "episode_len_mean": length}
        # An outcome of that name is the env's own return, where RLlib's is what wrappers made of it.
        metrics = {f"{side}/{name}": mean for name, mean in means.items() if mean is not None} | metrics
    for module, learner in result.get("learners", {}).items():
        prefix = "learner/" if module == "default_policy" else f"learner/{module}/"
        metrics |= {prefix + name: learner[name] for name in _LEARNING if name in learner}
    for name, section in result.items():  # a callback that moves training through stages
        if isinstance(section, Mapping) and "stage" in section:
            metrics[f"training/{name}_stage"] = section["stage"]
    return metrics


def _outcome_metrics(group: Mapping[str, Any], side: str, payoffs: Iterable[str]) -> dict[str, Any]:
    metrics = {f"{side}/{name}": value for name, value in group.items() if name.endswith(("_mean", "_rate"))}
    headline = next(iter(metrics), "").partition("/")[2]
    leading = [f"{name}_mean" for name in payoffs if f"{name}_mean" in group] or [headline]
    for label, parts in group.items():
        if label.startswith("by_") and len(parts) > 1:
            for value, part in parts.items():
                metrics |= {f"{side}/{label}/{value}/{name}": part[name] for name in leading if name in part}
    return metrics
