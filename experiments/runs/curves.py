"""The figures in one iteration's result that are worth drawing."""

from collections.abc import Mapping
from typing import Any

from rllib_envs.experiments.runs.trials import Result

_RETURNS = ("episode_return_mean", "episode_len_mean")
_LEARNING = ("entropy", "policy_loss", "vf_loss", "vf_explained_var")


def figures_in(result: Result) -> dict[str, Any]:
    """`score`, and means and rates under `validation/`, `training/` and `learner/`."""
    figures = {"score": result["score"]} if "score" in result else {}
    sides = {"validation": result.get("evaluation", {}), "training": result}
    for side, results in sides.items():
        runners = results.get("env_runners", {})
        for group in runners.values():
            if isinstance(group, Mapping) and "episodes" in group:
                figures |= _outcome_figures(group, side)
        figures |= {f"{side}/{name}": runners[name] for name in _RETURNS if name in runners}
    for module, learner in result.get("learners", {}).items():
        prefix = "learner/" if module == "default_policy" else f"learner/{module}/"
        figures |= {prefix + name: learner[name] for name in _LEARNING if name in learner}
    if "curriculum" in result:
        figures["training/curriculum_stage"] = result["curriculum"]["stage"]
    return figures


def _outcome_figures(group: Mapping[str, Any], side: str) -> dict[str, Any]:
    figures = {f"{side}/{name}": value for name, value in group.items() if name.endswith(("_mean", "_rate"))}
    headline = next(iter(figures), "").partition("/")[2]
    leading = [name for name in ("grade_mean", "supplier_utility_mean") if name in group] or [headline]
    for label, parts in group.items():
        if label.startswith("by_") and len(parts) > 1:
            for value, part in parts.items():
                figures |= {f"{side}/{label}/{value}/{name}": part[name] for name in leading if name in part}
    return figures
