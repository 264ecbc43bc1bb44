"""From a policy's name to a function from one observation to an action."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.bargaining.baselines import SCHEDULES
from rllib_envs.tasks.bargaining.tactics import CHOICES
from rllib_envs.tasks.bargaining.task import TASK
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.storage import is_uri

Decider: TypeAlias = Callable[[Array], Array]
Named: TypeAlias = str | os.PathLike[str] | Decider

# NegMAS seeds NumPy's global generator.
BASELINES: dict[str, Decider] = {"random": lambda _: np.random.randint(CHOICES), **SCHEDULES}


def baseline_named(name: str | os.PathLike[str]) -> Decider | None:
    """None if the name is a place, where a run may be."""
    if isinstance(name, str) and name.lower() in BASELINES:
        return BASELINES[name.lower()]
    if is_uri(name) or os.path.dirname(name) or os.path.exists(name):
        return None
    raise InputError(f"{unknown('baseline', str(name), BASELINES)} (a policy can also be a run's folder)")


def require_bargainer(policy: Decider, name: object) -> Decider:
    envs = [spec.id for spec in TASK.envs]
    if (env := getattr(policy, "env", envs[0])) not in envs:
        raise InputError(f"{name} was trained on {env}, and a negotiator needs {' or '.join(envs)}")
    return policy


def decider_of(policy: Named, seed: int | None, trust: bool) -> Decider:
    found = policy if callable(policy) else baseline_named(policy)
    if found and seed is not None:
        raise InputError("seed picks one of a run's trials, so it has no effect on a baseline or a function")
    found = found or import_named("rllib_envs.experiments:load_policy")(policy, seed=seed, trust=trust)
    return require_bargainer(found, "the policy" if callable(policy) else policy)


def negotiator(policy: Named, *, seed: int | None = None, trust: bool = False, **options: Any) -> Any:
    """A NegMAS negotiator for one session of alternating offers. This needs the extra `anac`, and starts no Ray.

    It sees only its own utility function and the offers. What it cannot play raises `InputError` as it is added.

    Args:
        policy: A run or a checkpoint of either bargaining env, a baseline's name, or what `load_policy` returned.
        seed: Look only at the run's trial with this seed. By default, it takes the best checkpoint of any.
        trust: Run any code that the run names, even though someone else made it.
        **options: Those of NegMAS's `SAONegotiator`, such as `name` and `ufun`.
    """
    from rllib_envs.tasks.bargaining.bridge import PolicyNegotiator

    return PolicyNegotiator(policy, seed=seed, trust=trust, **options)
