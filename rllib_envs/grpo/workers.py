"""Running GRPO's jobs on its env runners and learners, in this process or in others."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS

from rllib_envs.core.policy import Batch, Memoryless
from rllib_envs.grpo.learner import GRPOLearner
from rllib_envs.grpo.policy import Reply, held_to
from rllib_envs.grpo.settings import Decoding
from rllib_envs.text.chat import reply_text
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.terminal import say_once

if TYPE_CHECKING:
    from rllib_envs.grpo.runner import GroupRunner, Start

T = TypeVar("T")
Worker = TypeVar("Worker")

_FRUITLESS_TRIES = 3  # in a row, in which every runner that had work died


def on_learners(learners: LearnerGroup, job: Callable[[GRPOLearner], T]) -> list[T]:
    results = learners.foreach_learner(functools.partial(_returning_mistakes, job))
    return _raising_mistakes([result.get() for result in results])


def on_runners(
    algorithm: Algorithm,
    job: Callable[["GroupRunner", list["Start"]], list[T]],
    groups: Sequence[list["Start"]],
) -> list[T]:
    """Deals whole groups to the runners, and deals those of a runner that dies again."""
    runners, weights = algorithm.env_runner_group, algorithm.learner_group.get_weights()[DEFAULT_MODULE_ID]
    is_local = not runners.num_remote_env_runners()
    shares: dict[int, list[Start]] = {}  # by the runner's index

    def work(runner: "GroupRunner") -> tuple[int, list[T], object]:
        runner.module.set_state(weights)
        starts = shares.get(index := runner.worker_index or 0)
        return index, job(runner, starts) if starts else [], runner.get_metrics()

    # The parts are consecutive, so that the batch is the same with any number of runners.
    count = min(runners.num_remote_env_runners() or 1, len(groups))
    cuts = [part * len(groups) // count for part in range(count + 1)]
    parts = [list(itertools.chain(*groups[start:end])) for start, end in itertools.pairwise(cuts)]
    done: dict[int, list[T]] = {}
    fruitless = 0
    while waiting := [part for part in range(count) if part not in done]:
        if fruitless == _FRUITLESS_TRIES:
            raise InputError(
                f"the env runners died {fruitless} times in a row while they played; if they ran out of "
                "memory, lower env_runners.num_env_runners or num_envs_per_env_runner"
            )
        dealt = dict(zip([0] if is_local else _healthy_runners(algorithm), waiting, strict=False))
        shares = {index: parts[part] for index, part in dealt.items()}
        call = functools.partial(_returning_mistakes, work)
        results = _raising_mistakes(
            runners.foreach_env_runner(call, local_env_runner=is_local, timeout_seconds=None)
        )
        algorithm.metrics.aggregate([metrics for *_, metrics in results], key=ENV_RUNNER_RESULTS)
        finished = {dealt[index]: items for index, items, _ in results if index in dealt}
        done, fruitless = done | finished, 0 if finished else fruitless + 1
    return [item for part in range(count) for item in done[part]]


def _healthy_runners(algorithm: Algorithm) -> list[int]:
    """Waits for Ray to bring one back, if there are none."""
    runners, config = algorithm.env_runner_group, algorithm.config
    deadline = time.monotonic() + config.env_runner_restore_timeout_s
    while not runners.healthy_worker_ids():
        if not config.restart_failed_env_runners or time.monotonic() > deadline:
            raise InputError("every env runner has died and none has come back; Ray's logs say why")
        say_once("every env runner has died; waiting for Ray to start one again.")
        if restored := algorithm.restore_env_runners(runners):
            told = {"env_runner_group": runners, "env_runner_indices": restored, "is_evaluation": False}
            functions = config.callbacks_on_env_runners_recreated
            make_callback(
                "on_env_runners_recreated",
                algorithm.callbacks,
                functions,
                kwargs=told | {"algorithm": algorithm},
            )
        else:
            time.sleep(1)
    return list(runners.healthy_worker_ids())


def _returning_mistakes(job: Callable[[Worker], T], worker: Worker) -> T | InputError:
    """A remote worker that raised the user's mistake would only be restarted."""
    try:
        return job(worker)
    except InputError as error:
        return error


def _raising_mistakes(results: Sequence[T | InputError]) -> list[T]:
    for error in (result for result in results if isinstance(result, InputError)):
        raise error
    return [result for result in results if not isinstance(result, InputError)]


@dataclasses.dataclass
class PolicyOnLearners(Memoryless):
    """The model on the remote learners, as a policy for the main process, which is given no GPU beside them."""

    learners: LearnerGroup
    decoding: Decoding

    def act(self, batch: Batch) -> list[Reply]:
        options, decoding = [held_to(env, self.decoding) for env in batch.source], self.decoding
        # The model reads only text, and the rest of a turn may be large, or refuse to be pickled.
        turns = [
            dataclasses.replace(
                turn, info={}, history=tuple((seen, reply_text(said)) for seen, said in turn.history)
            )
            for turn in batch.observations
        ]
        shares = on_learners(self.learners, lambda learner: learner.replies(turns, options, decoding))
        replies = {place: reply for share in shares for place, reply in share.items()}
        return [replies[place] for place in range(len(turns))]
