"""Sharing prefixes changes the cost, and no loss or gradient."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from language_support import module_of, write_model

from rllib_envs.grpo import adapter
from rllib_envs.grpo.linear import FrozenLinear
from rllib_envs.grpo.loading import decoder_layers
from rllib_envs.grpo.module import SAMPLES
from rllib_envs.grpo.prefix_tree import ROOT, PrefixTree
from rllib_envs.grpo.samples import Generation, Sample
from rllib_envs.grpo.sharing import SharingEngine

LAST_MATRIX = {"lora_layers": 1, "lora_modules": ["down_proj"]}
WINDOW = {"sliding_window": 9}


def conversations():
    """Groups of 1, 3 and 5 with one system prompt. A turn's prompt holds the earlier turns, and some are alike."""
    generator, samples = random.Random(0), []

    def tokens(least, most):
        return [generator.randrange(7, 12) for _ in range(generator.randint(least, most))]

    system = tokens(20, 20)
    for size in (1, 3, 5):
        opening = system + tokens(10, 60)
        for _ in range(size):
            prompt = opening
            for _ in range(generator.randint(1, 3)):
                reply = tokens(1, 6)
                choices = [place for place in range(len(reply)) if generator.random() < 0.7] or [0]
                allowed = [generator.choice([None, tuple(range(7, 12))]) for _ in choices]
                samples.append(Sample(tuple(prompt), reply, choices, allowed, advantage=generator.gauss()))
                prompt = prompt + reply + tokens(1, 8)
    return [*samples, samples[3]]


def loss_and_gradient(module, batches):
    total = 0.0
    for batch in batches:
        advantages = torch.tensor([sample.advantage for sample in batch for _ in sample.choices])
        loss = (advantages * module.forward_train({SAMPLES: batch})["action_logp"]).sum()
        loss.backward()
        total += loss.item()
    gradient = torch.cat([each.grad.flatten() for each in module.parameters()])
    for each in module.parameters():
        each.grad = None
    return total, gradient


def unshared(name, monkeypatch, **settings):
    with monkeypatch.context() as patch:
        patch.setattr(adapter, "why_unshared", lambda *_: "this is the reference")
        return module_of(name, **settings)


def tokens_read(module):
    """The length of each pass through the first layer, with and without gradients."""
    passes = {True: [], False: []}
    decoder_layers(module.model.engine.model)[0].mlp.register_forward_pre_hook(
        lambda _, given: passes[torch.is_grad_enabled()].append(given[0].shape[1])
    )
    return passes


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "config", "settings"),
    [
        ("llama", {}, {}),
        ("qwen2", {}, {}),
        ("llama", {}, LAST_MATRIX),
        ("mistral", WINDOW, {"lora_layers": 2}),
        slow("qwen3", {}, {}),
        slow("qwen3", {}, {"lora_layers": 1}),
        slow("llama", {}, {"lora_modules": ["down_proj"]}),
        slow("gemma3_text", WINDOW | {"layer_types": ["sliding_attention", "full_attention"] * 2}, {}),
        slow("granite", {"logits_scaling": 4.0, "embedding_multiplier": 3.0}, {"lora_layers": 2}),
        slow("gpt2", {}, {}),
    ],
)
def test_losses_and_gradients_equal_those_without_sharing(tmp_path, monkeypatch, kind, config, settings):
    layers = len(config.get("layer_types", range(3)))
    name = write_model(tmp_path, kind, num_hidden_layers=layers, initializer_range=0.1, **config)
    samples, module = conversations(), module_of(name, **settings)
    loss, gradient = loss_and_gradient(unshared(name, monkeypatch, **settings), [[each] for each in samples])
    engine = module.model.engine
    assert isinstance(engine, SharingEngine)
    for tokens, capacity in ((10**6, 10**6), (40, 10**6), (16, 100)):
        engine.cache.capacity = capacity
        shared_loss, shared_gradient = loss_and_gradient(module, engine.micro_batches(samples, tokens))
        assert shared_loss == pytest.approx(loss, rel=1e-5)
        assert (shared_gradient - gradient).norm() < 1e-5 * gradient.norm()


def test_a_prefix_is_read_once_and_no_pass_is_longer_than_a_micro_batch(tiny_model):
    module, samples = module_of(tiny_model), conversations()
    passes, distinct = tokens_read(module), PrefixTree()
    for sample in samples:
        distinct.node_of(sample.sequence())
    loss_and_gradient(module, module.model.engine.micro_batches(samples, 30))
    assert sum(len(sample.sequence()) for sample in samples) > 4 * len(distinct)
    # The token before a choice is read by every micro-batch that makes that choice.
    assert len(distinct) <= sum(passes[True]) < 1.1 * len(distinct)
    assert max(passes[True]) < 40 and sum(passes[False]) < len(distinct)


def test_a_later_turn_and_the_learner_use_what_the_sampler_read(tiny_model):
    runner, learner = module_of(tiny_model, lora_rank=3), module_of(tiny_model, lora_rank=3)
    sampled, learnt, prompt = tokens_read(runner), tokens_read(learner), tuple(range(10, 110))
    for turn in (prompt, (*prompt, 7, 8, 9)):
        generations = [Generation(turn, None, [], 2, seed) for seed in range(4)]
        runner.model.engine.write(generations, 1.0, 2)
    assert sum(sampled[False]) <= 103 + 2 * 4
    loss_and_gradient(learner, learner.model.engine.micro_batches([each.sample for each in generations], 30))
    assert not learnt[False]


@pytest.mark.parametrize(
    ("kind", "config", "cause"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "it has conv layers"),
        slow("bloom", {}, "transformers does not let its attention be replaced"),
        slow("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "its positions depend"),
    ],
)
def test_a_model_that_cannot_share_trains_without_and_says_so(tmp_path, caplog, kind, config, cause):
    module = module_of(write_model(tmp_path, kind, **config), cache_mib=8)
    assert f"without sharing prefixes or a cache, because {cause}" in caplog.text
    generations = [Generation(tuple(range(10, 20 + seed // 2)), None, [], 4, seed) for seed in range(4)]
    module.model.engine.write(generations, 1.0, 4)
    samples = [each.sample for each in generations]
    assert module.forward_train({SAMPLES: samples})["action_logp"].tolist() == pytest.approx(
        [each for sample in samples for each in sample.log_probs], abs=1e-4
    )


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), min_size=1), st.integers(1, 9), st.data()
)
def test_a_node_attends_to_its_path_and_nothing_else(sequences, size, data):
    tree = PrefixTree()
    paths = {
        tree.below(ROOT, each[:end]): [tree.below(ROOT, each[: place + 1]) for place in range(end)]
        for each in sequences
        for end in range(1, len(each) + 1)
    }
    chosen = data.draw(st.sets(st.sampled_from(list(paths)), min_size=1))
    nodes = np.array([node for node in tree.paths(paths) if node in chosen])
    seen = [
        {int(key): int(distance) for key, distance in zip(block.keys, row, strict=True) if distance >= 0}
        for block in tree.blocks(nodes, size)
        for row in block.distances
    ]
    assert seen == [{key: distance for distance, key in enumerate(paths[node][::-1])} for node in nodes]


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="oneDNN is used with AVX-512")
def test_onednn_gives_torchs_losses_and_gradients(tmp_path, monkeypatch):
    name = write_model(
        tmp_path, hidden_size=128, intermediate_size=512, mlp_bias=True, initializer_range=0.05
    )
    module, samples = module_of(name), conversations()
    assert sum(isinstance(each, FrozenLinear) for each in module.model.engine.model.modules()) == 7
    loss, gradient = loss_and_gradient(module, [samples])
    monkeypatch.setattr(FrozenLinear, "forward", torch.nn.Linear.forward)
    monkeypatch.setattr(adapter, "fuse_adapters", lambda _: None)
    plain_loss, plain_gradient = loss_and_gradient(module_of(name), [samples])
    assert loss == pytest.approx(plain_loss, rel=1e-5)
    assert (gradient - plain_gradient).norm() < 1e-5 * gradient.norm()
