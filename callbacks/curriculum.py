import functools
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from rllib_envs.registry import find_spec
from rllib_envs.rllib.compat.restoring import keep_in_checkpoints
from rllib_envs.tasks.negotiation.sections import CurriculumSettings
from rllib_envs.utils.errors import InputError


class Curriculum(RLlibCallback):
    """Moves training to the next negotiation task whenever an iteration's grade reaches this one's mark.

    A policy that settles short of a mark moves on after `patience` steps, or it would never meet the last task.
    Evaluation stays on the config's own task, so that `score` means the same throughout.

    Args:
        **settings: `tasks`, the scenarios in order; `grades`, the mark of each but the last; and `patience`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        chosen = CurriculumSettings.parse(settings, "curriculum")
        self._scenarios, self._grades, self._patience = chosen.scenarios(), chosen.grades, chosen.patience
        self.outcome_schema = {"task": tuple(scenario.name for scenario in self._scenarios)}
        self.state = {"stage": 0, "began_at": 0}

    def on_algorithm_init(self, *, algorithm: Any, **_: Any) -> None:
        spec = find_spec(algorithm.config.env)
        if not (spec and spec.id == "Negotiation-v0" and algorithm.config.env_config.get("shared_spaces")):
            raise InputError("Curriculum needs Negotiation-v0 with shared_spaces=True")
        keep_in_checkpoints(algorithm, "curriculum", self.state, lambda: self._apply(algorithm))
        self._apply(algorithm)

    def on_env_runners_recreated(self, *, algorithm: Any, **_: Any) -> None:
        self._apply(algorithm)

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
        if "negotiation" not in result["env_runners"]:
            raise InputError("Curriculum reads NegotiationMetrics' metrics; call add_metrics(config) last")
        stage, steps = self.state["stage"], int(result["num_env_steps_sampled_lifetime"])
        result["curriculum"] = {"stage": stage}
        if stage == len(self._grades):
            return
        passed = result["env_runners"]["negotiation"]["grade_mean"] >= self._grades[stage]
        if passed or steps - self.state["began_at"] >= self._patience:
            self.state.update(stage=stage + 1, began_at=steps)
            self._apply(algorithm)

    def _apply(self, algorithm: Any) -> None:
        scenario = self._scenarios[self.state["stage"]].model_dump_json(exclude_unset=True)
        algorithm.env_runner_group.foreach_env_runner(functools.partial(_change_task, scenario=scenario))


def _change_task(runner: Any, scenario: str) -> None:
    if runner.env is not None and runner.config.env_config.get("task") != scenario:
        runner.config.env_config = dict(runner.config.env_config) | {"task": scenario}
        runner.make_env()


def add_curriculum(config: Any, **settings: Any) -> Any:
    return config.callbacks([*force_list(config.callbacks_class), functools.partial(Curriculum, **settings)])
