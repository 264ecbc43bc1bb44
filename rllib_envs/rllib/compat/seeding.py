"""A random stream of its own for every env copy.

RLlib seeds copy c of runner r with `seed + r + c`, so runners and neighbouring trials repeat each other,
and it applies that seed again on every call that samples whole episodes.
"""

import secrets
from typing import Any

from ray.rllib.utils.debug import update_global_seed_if_necessary

from rllib_envs.core.streams import derive_seed
from rllib_envs.registry import find_spec


class _SeedOnce:
    """Stands in for a runner's `_try_env_reset`: seeds each new env once, then lets its streams run on."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._seeded_env: object = None
        self._envs_seeded = 0

    def __call__(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        runner = self._runner
        seed = None if runner.env is self._seeded_env else self._next_seed()
        self._seeded_env = runner.env
        return type(runner)._try_env_reset(runner, seed=seed, options=options)

    def _next_seed(self) -> int:
        runner, config = self._runner, self._runner.config
        self._envs_seeded += 1
        # An unseeded run needs this too: RLlib's multi-agent checker leaves every copy seeded with 42.
        run_seed = secrets.randbits(62) if config.seed is None else int(config.seed)
        # The step count keeps a resumed run, or a restarted runner, from repeating the beginning.
        progress = int(runner.num_env_steps_sampled_lifetime), self._envs_seeded
        seed = derive_seed(run_seed, runner.worker_index or 0, bool(config.in_evaluation), progress)
        if runner.worker_index:  # it has a process to itself, whose generators draw its actions
            update_global_seed_if_necessary(config.framework_str, seed % 2**32)
        return seed if find_spec(config.env) else seed % 2**31  # other envs may take only 32 bits


def separate_streams(*, env_runner: Any, **_: Any) -> None:
    """An `on_environment_created` hook. It can be applied more than once."""
    if not isinstance(getattr(env_runner, "_try_env_reset", None), _SeedOnce):
        env_runner._try_env_reset = _SeedOnce(env_runner)
