"""Refusing a misspelt RLlib setting without the seconds that importing RLlib takes."""

import functools
import importlib.util
import re
from pathlib import Path

from rllib_envs.experiments.algorithms.table import ALGORITHMS
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.grpo.settings import Model
from rllib_envs.utils.errors import InputError, unknown

_CONFIG, _MODEL = "algorithms/algorithm_config.py", "core/rl_module/default_model_config.py"
_NUMBERS = re.compile(r"(\w+_)?(lr|coeff|param|size|epochs|runners|learners)|gamma|lambda_|tau")


@functools.cache
def _parameters(pattern: str, method: str) -> frozenset[str]:
    """Those of every method of this name in RLlib's source; or with no name, the fields of a dataclass."""
    package = importlib.util.find_spec("ray")
    assert package and package.origin
    source = "".join(path.read_text("utf-8") for path in Path(package.origin).parent.glob(f"rllib/{pattern}"))
    if method:
        source = "".join(re.findall(rf"def {method}\(.*?:\n +(?:\"\"\"|[^\n]*super\(\))", source, re.DOTALL))
    return frozenset(re.findall(r"^ +(\w+) ?[:=]", source, re.MULTILINE))


def refuse_misspelt(experiment: Experiment) -> None:
    """Only what is sure to be refused once the config is built, which makes the full check."""
    if not (row := ALGORITHMS.get(experiment.algorithm)) or experiment.search.algorithms:
        return
    known = {name: _parameters(_CONFIG, name) for name in ("training", "env_runners", "learners")}
    known["training"] |= {*row.training, *_parameters("algorithms/*/*.py", "training")}
    if row.is_text:
        known["model"] = frozenset(Model.model_fields)
    elif not experiment.module and not experiment.spec.module:
        known["model"] = _parameters(_MODEL, "") | {"ordinal_scales"}
    for section, names in known.items():
        given = getattr(experiment, section)
        searched = [
            key.lower().split(".")[1] for key in experiment.search.space if key.startswith(f"{section}.")
        ]
        for key in (*given, *searched):
            if len(names) > 3 and key not in names:
                raise unknown(f"{section} setting", key, names)
            if not row.is_text and isinstance(value := given.get(key), str) and _NUMBERS.fullmatch(key):
                raise InputError(f"{section}.{key} must be a number, not {value!r}")
