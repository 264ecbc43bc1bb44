"""Starting a private Ray before RLlib is imported, so that the trials' processes import it at the same time."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console

from rllib_envs.experiments.algorithms.spaces import refuse_spaces
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.experiments.waiting import waiting


@contextlib.contextmanager
def early_ray(experiment: Experiment, trials: int, console: Console) -> Iterator[None]:
    """Does nothing where no time would be saved, or where a process needs more than one CPU."""
    row = experiment.algorithm_row
    is_plain = not experiment.learners and not any("pus_per" in key for key in experiment.env_runners)
    with contextlib.ExitStack() as stack:
        if trials and row.kind == "online" and is_plain and "ray.rllib" not in sys.modules:
            with waiting(console, "Starting Ray"):
                if not experiment.search.space:
                    refuse_spaces(experiment)
                from rllib_envs.rllib.compat.cluster import ready_ray

                is_fast = bool(experiment.spec.game) and experiment.fast and row.has_fast_path
                stack.enter_context(ready_ray(trials, compiling=is_fast))
        yield
