"""A trained policy as files that other libraries load."""

from pathlib import Path

from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_envs import registry
from rllib_envs.experiments.evaluation.language_models import ABOUT_FILE, ABOUT_FORMAT
from rllib_envs.experiments.evaluation.trained import Checkpoint, settings_of
from rllib_envs.experiments.runs.store import claimed, unused_folder
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file, to_json


def export(run: Source, out: Source, *, checkpoint: Source | None = None, seed: int | None = None) -> Path:
    """Write a language model's adapter and tokenizer to a new folder, which is returned. This starts no Ray.

    `transformers.AutoModelForCausalLM.from_pretrained(out)` loads it, where `peft` is installed.

    Args:
        run: A run's folder, any Tune experiment, or a checkpoint.
        out: A new folder.
        checkpoint: A path, or a name within the run. By default, the best one.
        seed: Look only at the trial with this seed.
    """
    found, folder = Checkpoint(run, checkpoint, seed), unused_folder(out, "")
    if not found.algorithm.is_text:
        raise InputError(f"{run} is not a language model's run; load its policy with load_policy")
    module, spec = found.module(DEFAULT_MODULE_ID), registry.find_spec(found.config["env"])
    arguments = (
        spec.parse(found.config["env_config"]).model_dump(mode="json", exclude_unset=True) if spec else {}
    )
    about = {
        "version": ABOUT_FORMAT,
        "env": spec and spec.id,
        "env_config": arguments,
        "settings": settings_of(module),
    }
    model = module.model
    with claimed(folder):
        model.save(folder)
        replace_file(folder / ABOUT_FILE, to_json(about))
    return folder
