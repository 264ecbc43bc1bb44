"""TRL's `GRPOTrainer` on whole negotiations: python trl_grpo.py MODEL [STEPS] [DEMONSTRATIONS]

TRL plays an env through tool calls. A model that has never made one, such as SmolLM2-135M, first gets
a chat template with tools, and imitates a few episodes of random moves, which leave it something to learn.
"""

import json
import sys

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import get_json_schema
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer, chat_template_utils

from rllib_envs import registry, trainers

ENV = "NegotiationText-v1"
LORA_LAYERS = 6  # only the last ones, which spares a CPU most of the backward pass
SHARED = {
    "output_dir": "trl-negotiation",
    "logging_steps": 1,
    "bf16": torch.cuda.is_available(),
    "gradient_checkpointing": False,
    "report_to": "none",
}


def demonstration(tool_env, seed):
    messages = [{"role": "user", "content": tool_env.reset(seed=seed)}]
    baseline = registry.spec_of(ENV).load_baselines()["random"](tool_env.rollout.env)
    while not tool_env.rollout.is_over:
        reply = baseline(tool_env.rollout.env)
        call = {"type": "function", "function": {"name": "send", "arguments": {"reply": reply}}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "content": tool_env.send(reply)})
    messages.append({"role": "assistant", "content": "Done."})
    return {"messages": messages, "tools": json.dumps([get_json_schema(tool_env.send)])}


def taught_to_call_tools(model, tokenizer, adapter, tool_env, episodes):
    tokenizer.chat_template = chat_template_utils.qwen2_5_chat_template
    trainer = SFTTrainer(
        model,
        processing_class=tokenizer,
        train_dataset=Dataset.from_list([demonstration(tool_env, 10**6 + n) for n in range(episodes)]),
        peft_config=adapter,
        args=SFTConfig(
            num_train_epochs=1,
            per_device_train_batch_size=1,
            learning_rate=3e-3,
            assistant_only_loss=True,
            max_length=None,
            **SHARED,
        ),
    )
    trainer.train()
    return trainer.model


def main(model, steps="100", demonstrations="20"):
    env = trainers.for_trl(ENV, {"prompt": "brief"})
    tokenizer, layers = (
        AutoTokenizer.from_pretrained(model),
        AutoConfig.from_pretrained(model).num_hidden_layers,
    )
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        r=16,
        lora_alpha=32,
        target_modules=["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"],
        layers_to_transform=list(range(layers))[-LORA_LAYERS:],
    )
    if not chat_template_utils.supports_tool_calling(tokenizer):
        model = taught_to_call_tools(
            model, tokenizer, adapter, env["environment_factory"](), int(demonstrations)
        )
        adapter = None  # the one that imitated goes on
    args = GRPOConfig(
        max_steps=int(steps),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=4,
        num_generations=4,
        max_completion_length=2560,  # of a whole episode, with its observations
        learning_rate=5e-5,
        **SHARED,
    )
    trainer = GRPOTrainer(model, args=args, processing_class=tokenizer, peft_config=adapter, **env)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
