"""GRPO beside TRL on prompts that do not repeat, and the memory that a long prompt takes."""

import contextlib
import dataclasses
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from rich.console import Console

import rllib_envs
from rllib_envs.experiments.bench import alone, peak_mib
from rllib_envs.grpo import GRPOConfig
from rllib_envs.grpo.loading import load_tokenizer
from rllib_envs.rllib.compat.cluster import any_ray
from rllib_envs.rllib.compat.noise import ray_output_to
from rllib_envs.text.env import TextEnv
from rllib_envs.utils.errors import refuse_unknown
from rllib_envs.utils.extras import require

_SETTINGS = {
    "model.name": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "training.groups": 2,
    "training.max_tokens": 48,
}
_TRL_GROUPS = 2  # in each round, since TRL's cost for a turn does not depend on the others
_LONG_PROMPT = 4096  # tokens

Step = tuple[str, float, bool, bool, dict[str, object]]


class RandomMoves(TextEnv):
    """Plays a random valid move, whatever the model wrote, and pays a random reward.

    An untrained model's replies are all invalid. A group would then never part, and there would be nothing to learn.
    """

    prompts: ClassVar[list[str]] = []  # of every turn that this process has played
    _seeds = itertools.count()

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self._env = rllib_envs.make(config["env"], **config["arguments"])
        self._random = random.Random(next(self._seeds))

    def valid_replies(self) -> tuple[str, ...]:
        return tuple(self._env.get_wrapper_attr("valid_replies")())

    def start_episode(self, seed: int | None, options: dict[str, object]) -> tuple[str, dict[str, object]]:
        self._prompt, _ = self._env.reset(seed=seed)
        return self._prompt, {}

    def play_turn(self, reply: object) -> Step:
        self.prompts.append(self._prompt)
        self._prompt, _, terminated, truncated, _ = self._env.step(self._random.choice(self.valid_replies()))
        return self._prompt, self._random.random(), terminated, truncated, {}


class OnePrompt(TextEnv):
    def __init__(self, config: Mapping[str, str]) -> None:
        super().__init__()
        self._prompt = config["prompt"]

    def start_episode(self, seed: int | None, options: dict[str, object]) -> tuple[str, dict[str, object]]:
        return self._prompt, {}

    def play_turn(self, reply: object) -> Step:
        return "", random.random(), True, False, {}


@dataclasses.dataclass(frozen=True)
class Measured:
    prompts: list[str]  # one for each turn
    cpu_seconds: float
    peak_mib: float

    @property
    def rate(self) -> float:
        return len(self.prompts) / self.cpu_seconds


def run_benchmark(console: Console, rounds: int, data: Path | None, overrides: Mapping[str, object]) -> None:
    require("trl", "bench")
    settings = _SETTINGS | dict(overrides)
    tokenizer = load_tokenizer(_config(settings).model_settings().name)
    console.print(
        "| Task | Side | Turns | Tokens in a prompt | Turns per CPU-second | Times TRL | Peak GiB |"
    )
    console.print("| --- | --- | --- | --- | --- | --- | --- |")
    for task, (env, arguments) in tasks(data).items():
        ours = alone(measure_ours, env, arguments, settings, rounds)
        theirs = alone(measure_trl, ours.prompts, settings, rounds)
        for name, side in {"TRL": theirs, "ours": ours}.items():
            tokens = statistics.fmean(map(len, tokenizer(side.prompts)["input_ids"]))
            console.print(
                f"| {task} | {name} | {len(side.prompts)} | {tokens:.0f} | {side.rate:.3g} "
                f"| {side.rate / theirs.rate:.1f} | {side.peak_mib / 1024:.1f} |"
            )
    long = alone(measure_long_prompt, settings)
    console.print(
        f"One group on a prompt of {_LONG_PROMPT:,} tokens took {long.cpu_seconds:.0f} CPU-seconds, "
        f"and peaked at {long.peak_mib / 1024:.1f} GiB."
    )


def tasks(data: Path | None) -> dict[str, tuple[str, Mapping[str, object]]]:
    pages = {"data": data, "observation_mode": "prompt", "sampling": "product", "max_steps": 5}
    return {"negotiation": ("NegotiationText-v0", {}), "WebShop": ("WebShopText-v0", pages)}


def measure_ours(
    env: str, arguments: Mapping[str, object], settings: Mapping[str, object], iterations: int
) -> Measured:
    with contextlib.closing(
        rllib_envs.make(env, **arguments)
    ) as first:  # Numba compiles its rules on first use
        first.reset(seed=0)
        first.step(first.get_wrapper_attr("valid_replies")()[0])
    RandomMoves.prompts.clear()
    config = _config(settings).environment(RandomMoves, env_config={"env": env, "arguments": arguments})
    seconds = _train(config, iterations)
    return Measured(list(RandomMoves.prompts), seconds, peak_mib())


def measure_long_prompt(settings: Mapping[str, object]) -> Measured:
    config = _config(settings)
    tokenizer = load_tokenizer(config.model_settings().name)
    numbers = tokenizer(" ".join(map(str, range(_LONG_PROMPT))), verbose=False)["input_ids"]
    prompt = tokenizer.decode(numbers[:_LONG_PROMPT])
    seconds = _train(config.environment(OnePrompt, env_config={"prompt": prompt}).training(groups=1), 1)
    return Measured([prompt] * config.training_settings().group_size, seconds, peak_mib())


def _config(settings: Mapping[str, object]) -> GRPOConfig:
    config = GRPOConfig()
    setters: dict[str, Callable[..., object]] = {"model": config.language_model, "training": config.training}
    for dotted, value in settings.items():
        section, _, key = dotted.partition(".")
        refuse_unknown("section", [section], setters)
        setters[section](**{key: value})
    return config


def _train(config: GRPOConfig, iterations: int) -> float:
    """Returns the CPU-seconds of whole iterations, without those of loading the model."""
    torch.set_num_threads(1)
    with ray_output_to(None), any_ray():
        algorithm = config.debugging(seed=0).build_algo()
        try:
            start = time.process_time()
            for _ in range(iterations):
                algorithm.train()
            return time.process_time() - start
        finally:
            algorithm.stop()


def measure_trl(prompts: list[str], settings: Mapping[str, object], rounds: int) -> Measured:
    """TRL plays one turn, so each of its steps is a group on one of our prompts. It gets those nearest the mean length."""
    torch.set_num_threads(1)
    trl, config, steps = require("trl", "bench"), _config(settings), rounds * _TRL_GROUPS
    model, training = config.model_settings(), config.training_settings()
    mean = statistics.fmean(map(len, prompts))
    chosen = sorted(prompts, key=lambda prompt: abs(len(prompt) - mean))[:steps]
    rows = [{"prompt": [{"role": "user", "content": prompt}]} for prompt in chosen]
    with tempfile.TemporaryDirectory() as folder:
        trainer = trl.GRPOTrainer(
            model.name,
            reward_funcs=lambda completions, **_: [random.random() for _ in completions],
            train_dataset=require("datasets", "bench").Dataset.from_list(rows),
            peft_config=require("peft", "hf").LoraConfig(
                task_type="CAUSAL_LM",
                r=model.lora_rank,
                lora_alpha=model.lora_alpha,
                target_modules=model.lora_modules or "all-linear",
            ),
            args=trl.GRPOConfig(
                output_dir=folder,
                model_init_kwargs={"dtype": "float32"},
                max_steps=steps,
                per_device_train_batch_size=1,
                gradient_accumulation_steps=training.group_size,
                num_generations=training.group_size,
                max_completion_length=training.max_tokens,
                use_cpu=True,
                bf16=False,
                gradient_checkpointing=False,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            ),
        )
        trainer.remove_callback(require("transformers", "hf").PrinterCallback)
        start = time.process_time()
        trainer.train()
        return Measured(chosen * training.group_size, time.process_time() - start, peak_mib())
