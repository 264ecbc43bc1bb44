"""Writing datasets: episodes played by any policy, or converted from another format."""

import os

from rllib_envs import registry
from rllib_envs.core.policy import Policy
from rllib_envs.experiments.algorithms.grpo import prompted_arguments
from rllib_envs.experiments.algorithms.language_models import ModelSettings
from rllib_envs.experiments.envs.datasets import DatasetFactory
from rllib_envs.experiments.envs.factory import EnvFactory, RecordRequest
from rllib_envs.experiments.evaluation.policies import Named, Seating, Trained, find
from rllib_envs.experiments.loading import env_experiment, is_experiment, with_default_arguments
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs.store import is_run, unused_folder
from rllib_envs.experiments.spec.experiment import Experiment, Overrides, Source, refuse_other_overrides
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.storage import local
from rllib_envs.utils.trust import trusting

EPISODES = 1000


def record(
    source: Source,
    out: Source,
    *,
    policy: Named | None = None,
    episodes: int | None = None,
    seed: int = 0,
    agent: str | None = None,
    format: str | None = None,
    overrides: Overrides | None = None,
    explore: bool = False,
    trust: bool = False,
) -> int:
    """Write a new dataset and return its number of episodes.

    Args:
        source: A run, a dataset to convert, or with `policy` a preset, env id or TOML file.
        out: A new folder for the dataset.
        policy: Any policy that `eval` takes, or several with commas, which take episodes in turn. By default,
            the run's own.
        episodes: How many to write. By default 1,000, or all of a dataset.
        seed: Decides the episodes.
        agent: In a multi-agent game, whose side to record. By default, the first agent's.
        format: `rllib`, which is the default, or `minari`. A text env is recorded as `messages`, in JSON lines.
        overrides: Changes to the env, or for a text env to the `prompt`, by dotted key.
        explore: Let a trained policy sample its actions, in place of taking the most likely.
        trust: Run any code that a run or a checkpoint names, even though someone else made it.
    """
    refuse_unknown("format", [format] if format else [], ["rllib", "minari", "messages"])
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}")
    refuse_other_overrides(overrides, ("env", "env_config", "prompt", "max_episode_steps"), "a recording")
    folder, run = unused_folder(out, ""), local(source) if is_run(source) else None
    if not (run or is_experiment(source) or policy):
        for name in (
            name for name, value in {"seed": seed, "agent": agent, "explore": explore}.items() if value
        ):
            raise InputError(f"{name} has no effect on a dataset, which is converted as it is")
        reader = next(spec.id for spec in registry.specs().values() if spec.offline)
        dataset = DatasetFactory(
            Experiment(env=reader, env_config={"dataset_path": str(source)}).overridden(overrides)
        )
        _require_text_for(format, overrides, dataset)
        return dataset.convert(folder, episodes, format)
    with trusting(trust):
        experiment = env_experiment(source, overrides).overridden(overrides)
        envs = Plan(with_default_arguments(experiment, prompted_arguments(experiment))).acting()
        _require_text_for(format, overrides, envs)
        policies = _policies(envs, policy or run, explore)
        return envs.record(folder, policies, RecordRequest(episodes or EPISODES, seed, agent, format))


def _require_text_for(format: str | None, overrides: Overrides | None, envs: EnvFactory) -> None:
    if format == "messages" or any(key.lower().startswith("prompt") for key in overrides or ()):
        envs.require_text("messages and prompts are")


def _policies(envs: EnvFactory, named: Named | None, explore: bool) -> list[Policy]:
    if not named:
        raise InputError(f"name who plays, with --policy: one of {', '.join(envs.baselines)}")
    is_list = isinstance(named, str) and not os.path.exists(named)
    names: list[Named] = [name.strip() for name in str(named).split(",")] if is_list else [named]
    contenders = [find(name, envs, explore) for name in names]
    if explore and not any(isinstance(each, Trained) for each in contenders):
        raise InputError("explore has no effect without a trained policy")
    seating = Seating(
        envs, settings=ModelSettings().over(envs.experiment.prompt.model_dump(exclude_defaults=True))
    )
    return [seating.seated(each) for each in contenders]
