"""A trained policy as files that other libraries load."""

from pathlib import Path

from ray.rllib.core import DEFAULT_MODULE_ID

from rllib_envs import registry
from rllib_envs.experiments.algorithms.language_models import ABOUT_FILE, ABOUT_FORMAT
from rllib_envs.experiments.evaluation.onnx_files import onnx_files
from rllib_envs.experiments.evaluation.trained import Checkpoint, module_named, settings_of
from rllib_envs.experiments.runs.store import claimed, unused_folder
from rllib_envs.experiments.spec.experiment import Source
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import replace_file, to_json


def export(
    run: Source,
    out: Source,
    *,
    checkpoint: Source | None = None,
    seed: int | None = None,
    agent: str | None = None,
) -> Path:
    """Write a trained policy to a new folder, which is returned. This starts no Ray.

    A numeric policy becomes `policy.onnx`, which needs only onnxruntime, and `policy.json`, which describes it.
    A language model becomes an adapter and a tokenizer, which `AutoModelForCausalLM.from_pretrained(out)` loads.

    Args:
        run: A run's folder, any Tune experiment, or a checkpoint.
        out: A new folder.
        checkpoint: A path, or a name within the run. By default, the best one.
        seed: Look only at the trial with this seed.
        agent: Which policy to write, where there are several. By default, the env's first role.
    """
    found, folder = Checkpoint(run, checkpoint, seed), unused_folder(out, "")
    if found.algorithm.is_text:
        if agent:
            raise InputError("a language model has one adapter for all its seats, so agent has no effect")
        _write_adapter(found, folder)
        return folder
    roles = found.experiment.spec.roles if found.experiment else ()
    files = onnx_files(
        found, module_named(found, agent or next((r for r in roles if r in found.names), None))
    )
    with claimed(folder):
        for name, content in files.items():
            replace_file(folder / name, content)
    return folder


def _write_adapter(found: Checkpoint, folder: Path) -> None:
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
