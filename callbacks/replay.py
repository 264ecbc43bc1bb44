from typing import Any

from rllib_envs.callbacks.outcome import OutcomeMetrics


class ReplayMetrics(OutcomeMetrics):
    """Agreement with the recorded actions. The score is that, or for continuous actions minus the error.

    It also gives each runner's each env copy its own part of the dataset.
    """

    group = "replay"
    headline = "fidelity"

    def on_environment_created(self, *, env_runner: Any, env: Any = None, **keywords: Any) -> None:
        super().on_environment_created(env_runner=env_runner, **keywords)
        copies = [each.unwrapped for each in getattr(env, "envs", ()) if hasattr(each.unwrapped, "shard")]
        runner, runners = max((env_runner.worker_index or 1) - 1, 0), env_runner.config.num_env_runners or 1
        for number, each in enumerate(copies):
            each.shard.narrow(runner * len(copies) + number, runners * len(copies))

    def extend(self, metrics: dict[str, Any]) -> None:
        if "action_agreement_mean" in metrics:
            metrics["fidelity"] = metrics["action_agreement_mean"]
        elif "action_error_mean" in metrics:
            metrics["fidelity"] = -metrics["action_error_mean"]
