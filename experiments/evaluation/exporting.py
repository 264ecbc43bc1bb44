"""A trained policy for use elsewhere: as a function, or as files that other libraries load."""

import contextlib
from pathlib import Path

from rllib_envs.adapters.wrappers import Env
from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
from rllib_envs.experiments.plan import Plan, algorithm_of
from rllib_envs.experiments.runs.store import is_run, open_run, unused_folder
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.rllib.modules.mapped import LoadedPolicy
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.trust import trusting


def load_policy(
    run: Source,
    *,
    agent: str | None = None,
    checkpoint: Source | None = None,
    seed: int | None = None,
    explore: bool = False,
    env: Env | None = None,
    trust: bool = False,
) -> LoadedPolicy:
    """A trained policy, as a function from an observation, or a batch of them, to actions. This starts no Ray.

    It takes the bare env's observations and gives its actions, through the wrappers and connectors that it was
    trained behind. Call its `reset()` as each episode begins.

    Args:
        run: A run's folder, any Tune experiment, or a checkpoint.
        agent: Which policy to load, where there are several.
        checkpoint: A path, or a name within the run. By default, the best one.
        seed: Look only at the trial with this seed.
        explore: Sample actions, in place of taking the most likely.
        env: The env that you play it in. Give this only if one of its wrappers reads the env itself.
        trust: Run any code that it names, even though someone else made it.
    """
    with trusting(trust):
        found = Checkpoint(run, checkpoint, seed)
        policy = algorithm_of(found).as_function(
            found, lambda: Plan(found.env_experiment()).envs, agent, explore, env
        )
        with contextlib.suppress(InputError):  # its env may have no name
            trained_in = found.env_experiment()
            policy.env, policy.env_config = trained_in.env, trained_in.env_config
        return policy


def load_seeds(run: Source, *, trust: bool = False) -> dict[int | None, LoadedPolicy]:
    """The policies that `evaluate` plays, by seed. A checkpoint or a Tune folder gives one, under None.

    Args:
        run: A run's folder, any Tune experiment, or a checkpoint.
        trust: Run any code that it names, even though someone else made it.
    """
    with trusting(trust):
        trials = open_run(run).best_trials() if is_run(run) else []
    seeds = {trial.seed: load_policy(trial.path, trust=trust) for trial in trials}
    return seeds or {None: load_policy(run, trust=trust)}


def export(
    run: Source,
    out: Source,
    *,
    checkpoint: Source | None = None,
    seed: int | None = None,
    agent: str | None = None,
    trust: bool = False,
) -> Path:
    """Write a trained policy to a new folder, which is returned. This starts no Ray.

    A numeric policy becomes `policy.onnx`, which needs only onnxruntime, and `policy.json`, which describes it.
    A language model becomes an adapter and a tokenizer, which
    `AutoModelForCausalLM.from_pretrained(out, dtype="float32")` loads.

    Args:
        run: A run's folder, any Tune experiment, or a checkpoint.
        out: A new folder.
        checkpoint: A path, or a name within the run. By default, the best one.
        seed: Look only at the trial with this seed.
        agent: Which policy to write, where there are several. By default, the env's first role.
        trust: Run any code that it names, even though someone else made it.
    """
    with trusting(trust):
        found, folder = Checkpoint(run, checkpoint, seed), unused_folder(out, "")
        algorithm_of(found).export(found, lambda: Plan(found.env_experiment()).envs, folder, agent)
        return folder
