import contextlib
import json
import os
import weakref
from pathlib import Path
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_context import EnvContext

from rllib_envs.adapters.episodes import Transcript, transcribed
from rllib_envs.core.policy import MultiAgentPolicy
from rllib_envs.core.streams import derive_seed
from rllib_envs.core.task import role_of
from rllib_envs.registry import find_spec, make
from rllib_envs.rllib.compat.private import write_in_trial
from rllib_envs.rllib.compat.restoring import keep_in_checkpoints
from rllib_envs.rllib.modules.mapped import live_network
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import locked, replace_file

_MAX_SAMPLES = 100


class _Claim:
    """This process's lock on a file, for as long as a callback writes to it."""

    def __init__(self, path: Path) -> None:
        stack = contextlib.ExitStack()
        stack.enter_context(locked(path))
        weakref.finalize(self, stack.close)
        if path.is_file() and not all(
            b'"kept_as"' in line for line in path.read_bytes().splitlines() if line.strip()
        ):
            raise InputError(
                f"{path} holds something other than kept transcripts; give Transcripts another path"
            )


_claims = weakref.WeakValueDictionary[Path, _Claim]()


class Transcripts(RLlibCallback):
    """Plays a few episodes with the greedy policy during training, on an env of its own, and keeps some.

    It keeps one as a sample, always from the same seed so that progress shows, and the best so far by return.

    Args:
        path: The JSON lines file to keep them in. By default, `transcripts.jsonl` in the trial's folder.
        interval: Iterations between one playing and the next.
        episodes: The episodes to play each time.
        best: How many of the best to keep.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, interval: int = 5, episodes: int = 20, best: int = 3
    ) -> None:
        super().__init__()
        if interval < 1 or episodes < 1 or best < 0:
            raise InputError("Transcripts needs interval and episodes of at least 1, and best of at least 0")
        self._path, self._interval, self._episodes, self._best = path, interval, episodes, best
        self.state: dict[str, list[dict[str, Any]]] = {"sample": [], "best": []}
        self._claim: _Claim | None = None

    def on_algorithm_init(self, *, algorithm: Any, **_: Any) -> None:
        keep_in_checkpoints(algorithm, "transcripts", self.state)

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
        iteration, kept = result["training_iteration"], self.state
        if iteration % self._interval and iteration > 1:
            return
        played = [episode | {"iteration": iteration} for episode in self._play(algorithm, iteration)]
        samples = [*kept["sample"], played[0]]
        kept["sample"] = samples[::2] if len(samples) > _MAX_SAMPLES else samples
        kept["best"] = sorted(kept["best"] + played, key=lambda episode: -episode["return"])[: self._best]
        lines = (json.dumps(episode | {"kept_as": kind}) + "\n" for kind in kept for episode in kept[kind])
        if not self._path:
            return write_in_trial(algorithm, "transcripts.jsonl", "".join(lines))
        path = Path(self._path).resolve()
        self._claim = self._claim or _claims.setdefault(path, _claims.get(path) or _Claim(path))
        replace_file(path, "".join(lines))

    def _play(self, algorithm: Any, iteration: int) -> list[Transcript]:
        config = algorithm.config
        spec = find_spec(config.env)
        env = (
            make(spec.id, **config.env_config)
            if spec
            else algorithm.env_creator(EnvContext(config.env_config, 0))
        )
        if state := getattr(algorithm, "wrapper_state", None):
            env.set_wrapper_state(state, is_frozen=True)
        roles = spec.roles if spec else getattr(env, "possible_agents", ())
        modules = {agent: role_of(agent, roles) for agent in getattr(env, "possible_agents", ())}
        modules |= dict(getattr(config.policy_mapping_fn, "seats", ()))
        if greedy_seats := getattr(algorithm.env_runner, "greedy_seats", None):  # a language model's runner
            seats = greedy_seats()
        else:
            seats = {
                agent: live_network(algorithm, agent, name)
                for agent, name in (modules or {None: DEFAULT_MODULE_ID}).items()
            }
        seeds = {
            number: derive_seed("transcripts", number and (iteration, number)) % 2**31
            for number in range(self._episodes)
        }
        narrator = spec.load(spec.narrate) if spec and spec.narrate else None
        return transcribed(lambda: env, MultiAgentPolicy(seats), seeds, narrator)
