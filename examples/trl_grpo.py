"""TRL's `GRPOTrainer` on a text env of ours: python trl_grpo.py MODEL [STEPS]

TRL trains on one reply to each prompt. So the model writes one move, which is repeated until the
negotiation ends, and is paid the grade. `rllib_envs.grpo` trains on whole episodes.
"""

import sys

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

import rllib_envs

INVALID_PENALTY = 0.1

env = rllib_envs.make("NegotiationText-v1", prompt="brief")


def grade(completions, seed, **_):
    """A seed gives the same supplier every time, so the replies to one prompt are compared fairly."""
    rewards = []
    for (message,), own_seed in zip(completions, seed, strict=True):
        env.reset(seed=own_seed)
        done = False
        while not done:
            _, _, done, _, info = env.step(message["content"])
        rewards.append(info["outcome"]["grade"] - INVALID_PENALTY * info["outcome"]["invalid_actions"])
    return rewards


def main(model, steps="100"):
    prompts = [
        {"prompt": [{"role": "user", "content": env.reset(seed=seed)[0]}], "seed": seed}
        for seed in range(256)
    ]
    trainer = GRPOTrainer(
        model,
        reward_funcs=grade,
        train_dataset=Dataset.from_list(prompts),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear"),
        args=GRPOConfig(
            output_dir="trl-negotiation",
            max_steps=int(steps),
            per_device_train_batch_size=8,
            num_generations=8,
            max_completion_length=48,
            learning_rate=1e-4,
            logging_steps=1,
            bf16=torch.cuda.is_available(),
            report_to="none",
        ),
    )
    trainer.train()
    trainer.save_model()
    print("rllib-envs eval NegotiationText-v1 --set env_config.prompt=brief --policy hf:trl-negotiation")


if __name__ == "__main__":
    main(*sys.argv[1:])
