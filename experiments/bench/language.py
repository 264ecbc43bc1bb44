"""GRPO's turns per CPU-second beside TRL's, with the same model, prompt and adapter."""

import resource
import tempfile
import time
from typing import Any

import torch
from rich.console import Console

from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs.trials import STEPS
from rllib_envs.experiments.spec.experiment import Experiment
from rllib_envs.grpo.loading import frozen_model, load_config
from rllib_envs.rllib.compat.cluster import any_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.utils.extras import require

PRESET = "negotiation-lm"
_NO_GRAMMAR = {"training.constrain": False, "training.form_coeff": 0, "model.whitened_directions": 0}
_NO_CACHE = {"model.cache_mib": 0, "model.whitened_directions": 0}
# Like TRL's step: one group, and one gradient step on all of it.
_ONE_GROUP = {"training.groups": 1, "training.minibatches": 1, "training.num_epochs": 1}


def run_benchmark(console: Console, rounds: int, overrides: dict[str, Any]) -> None:
    trl = require("trl", "bench")
    torch.set_num_threads(1)
    preset = load_experiment(PRESET, overrides | {"evaluation.interval": 0})
    with ray_output_to(None), any_ray():
        whole = _ours(preset, None)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        rates = {"TRL's GRPOTrainer": _theirs(trl, preset, rounds)}
        for name, changes in {
            "no grammar, no cache": _NO_GRAMMAR | _NO_CACHE,
            "grammar alone": _NO_CACHE,
            "cache alone": _NO_GRAMMAR,
        }.items():
            rates[name] = _ours(preset.overridden(_ONE_GROUP | changes), rounds)
    rates[f"{PRESET}, the whole run"] = whole
    console.print("| Side | Turns per CPU-second | Times TRL |\n| --- | --- | --- |")
    for name, rate in rates.items():
        console.print(f"| {name} | {rate:.3g} | {rate / next(iter(rates.values())):.3g} |")
    console.print(f"The preset's process peaked at {peak:.2f} GiB.")


def _ours(experiment: Experiment, iterations: int | None) -> float:
    """From an empty cache, for this many iterations or the whole run. Loading the model is not counted."""
    frozen_model.cache_clear()
    algorithm = Plan(experiment).algorithm.build_config().debugging(seed=0).build_algo()
    try:
        start, turns = time.process_time(), 0
        while turns < experiment.steps and algorithm.iteration != iterations:
            turns = int(algorithm.train()[STEPS])
        return turns / (time.process_time() - start)
    finally:
        algorithm.stop()


def _theirs(trl: Any, experiment: Experiment, steps: int) -> float:
    """Each step is one group of opening moves, since TRL plays one turn."""
    env, model, training = Plan(experiment).envs.make_env(), experiment.model, experiment.training
    prompts = [{"prompt": [{"role": "user", "content": env.reset(seed=n)[0]}]} for n in range(steps)]
    layers, size = load_config(model["name"]).num_hidden_layers, training["group_size"]
    top = list(range(layers - model["lora_layers"], layers))
    with tempfile.TemporaryDirectory() as folder:
        trainer = trl.GRPOTrainer(
            model["name"],
            reward_funcs=lambda completions, **_: [float(len(each[0]["content"])) for each in completions],
            train_dataset=require("datasets", "bench").Dataset.from_list(prompts),
            peft_config=require("peft", "hf").LoraConfig(
                task_type="CAUSAL_LM",
                r=8,
                lora_alpha=16,
                target_modules=model["lora_modules"],
                layers_to_transform=top,
            ),
            args=trl.GRPOConfig(
                output_dir=folder,
                model_init_kwargs={"dtype": "float32"},
                max_steps=steps,
                per_device_train_batch_size=size,
                num_generations=size,
                max_completion_length=training["max_tokens"],
                use_cpu=True,
                bf16=False,
                gradient_checkpointing=False,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            ),
        )
        start = time.process_time()
        trainer.train()
        return float(steps * size / (time.process_time() - start))
