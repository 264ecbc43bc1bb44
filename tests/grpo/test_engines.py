"""Sampling and scoring agree with each other, with and without the cache, and with transformers."""

import random

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from language_support import module_of, write_model

import rllib_envs
from rllib_envs import InputError
from rllib_envs.grpo import adapter as adapter_module
from rllib_envs.grpo import loading
from rllib_envs.grpo.module import SAMPLES, LanguageModule
from rllib_envs.grpo.samples import Generation, choose, grammar_of
from rllib_envs.grpo.settings import Decoding
from rllib_envs.grpo.whitening import whiten
from rllib_envs.text import FailedCall, Turn

CACHED = {"lora_layers": 1, "cache_mib": 8}
LAST_MATRIX = {"lora_layers": 1, "lora_modules": ["down_proj"]}


def replies_of(module, constrain, temperature=1.0, count=12, max_tokens=None):
    env, turns, options = rllib_envs.make("NegotiationText-v0", prompt="brief"), [], []
    for number in range(count):
        seen = env.reset(seed=number // 3)[0]
        seen = env.step("nonsense")[0] if number % 6 == 5 else seen  # so that lengths differ
        turns.append(Turn(str(number), None, seen, (), {}))
        options.append(env.valid_replies() if constrain else None)
    decoding = Decoding(max_tokens=max_tokens or (60 if constrain else 6), temperature=temperature)
    return module.policy(decoding).replies(turns, options)


def greedy_texts(module):
    return [reply.written for reply in replies_of(module, False, 0.0)]


def scored(module, samples):
    return module.forward_train({SAMPLES: samples})["action_logp"]


@pytest.mark.parametrize("constrain", [False, True])
@pytest.mark.parametrize(
    "model", [{}, CACHED, CACHED | LAST_MATRIX], ids=["all layers", "cached", "last matrix"]
)
def test_the_sampler_and_the_learner_give_the_same_log_probabilities(tiny_model, model, constrain):
    module = module_of(tiny_model, {"temperature": 0.7}, **model)
    samples = [reply.sample for reply in replies_of(module, constrain, 0.7)]
    sampled = torch.tensor([each for sample in samples for each in sample.log_probs])
    assert len({tuple(sample.tokens) for sample in samples}) > 3 and sampled.std() > 0.1
    # The cache keeps keys and values in 16 bits, and this model's weights are ten times the usual size.
    assert (scored(module, samples) - sampled).abs().max() < (1e-2 if model else 1e-4)


@pytest.mark.parametrize("model", [{"lora_layers": 1}, CACHED], ids=["all layers", "cached"])
def test_an_exported_adapter_writes_the_same_in_transformers(tiny_model, tmp_path, model):
    module = module_of(tiny_model, whitened_directions=4, **model)
    module.model.save(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    for reply in replies_of(module, False, 0.0, count=6, max_tokens=12)[::5]:
        prompt = torch.tensor([reply.sample.prompt])
        assert (
            loaded.generate(prompt, max_new_tokens=12)[0, prompt.shape[1] :].tolist() == reply.sample.tokens
        )


def test_a_cache_that_keeps_filling_up_changes_no_reply(tiny_model):
    roomy = replies_of(module_of(tiny_model, **CACHED), True)
    module = module_of(tiny_model, **CACHED | {"cache_mib": 1})
    module.model.engine.cache.capacity = 50
    first = module.model.engine.cache.tree
    assert replies_of(module, True) == roomy and module.model.engine.cache.tree is not first


def test_new_weights_reach_a_warm_cache(tiny_model):
    module = module_of(tiny_model, **CACHED)
    before = greedy_texts(module)
    module.set_state(weights := {key: -3 * value for key, value in module.get_state().items()})
    fresh = module_of(tiny_model, **CACHED)
    fresh.set_state({key: value.copy() for key, value in weights.items()})
    module.set_state(weights)
    assert before != greedy_texts(module) == greedy_texts(fresh)


def test_two_adapters_that_share_a_cache_keep_their_own_replies(tiny_model):
    first, second = module_of(tiny_model, **CACHED), module_of(tiny_model, **CACHED)
    second.set_state({key: -3 * value for key, value in first.get_state().items()})
    texts = [greedy_texts(module) for module in (first, second, first, second)]
    assert texts[:2] == texts[2:] and texts[0] != texts[1]


@pytest.mark.parametrize("adapter", [{"lora_layers": 1}, {}, LAST_MATRIX])
def test_the_cache_takes_no_more_than_its_setting(tiny_model, adapter):
    """On a GPU, all that is allocated is taken. The modules are the learner's, the runner's and the evaluator's."""
    modules = [module_of(tiny_model, cache_mib=1, **adapter) for _ in range(3)]
    engines, trees = [module.model.engine for module in modules], []
    for seed, module in enumerate(modules):
        turns = [Turn(str(n), None, f"{seed}{n} " * 200, (), {}) for n in range(6)]
        replies = module.policy(Decoding(max_tokens=3, temperature=1)).replies(turns, [None] * 6)
        for batch in module.model.engine.micro_batches([reply.sample for reply in replies], 10**6):
            scored(module, batch)
        taken = sum(tensor.nbytes for cache in {each.cache for each in engines} for tensor in cache.tensors)
        assert 0.99 * 2**20 < taken <= 2**20
        trees.append(engines[0].cache.tree)
    assert trees[0] is not trees[-1]


def test_cudnns_attention_is_never_chosen(tiny_model):
    torch.backends.cuda.enable_cudnn_sdp(True)
    module_of(tiny_model)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("directions", "precision"), [(0, torch.bfloat16), (4, torch.float32)])
def test_a_gpu_plays_whitened_inputs_in_float32(tiny_model, tmp_path, monkeypatch, directions, precision):
    """The model is asked for as on a GPU, and loaded on the CPU."""
    trained = module_of(tiny_model, whitened_directions=directions)
    trained.model.save(tmp_path)
    load = loading.frozen_model.__wrapped__
    for owner in (loading, adapter_module):
        monkeypatch.setattr(
            owner, "frozen_model", lambda *given: load(*given[:2], torch.device("cpu"), given[3])
        )
    monkeypatch.setattr(loading, "best_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    from_checkpoint = LanguageModule(model_config=trained.model_config).to("cuda").model.engine.model
    from_export, _ = loading.load_for_inference(str(tmp_path))
    assert from_checkpoint.dtype == from_export.dtype == precision


def test_whitened_inputs_vary_with_the_state(tiny_model):
    module = module_of(tiny_model, whitened_directions=6, **CACHED)
    model, samples = module.model, [reply.sample for reply in replies_of(module, True, count=60)]
    whiten(model, samples, 500)
    seen = []
    with model.last_matrix.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        scored(module, samples)
    firsts = torch.tensor([place == 0 for sample in samples for place in range(len(sample.choices))])
    spreads = (model.engine.at_choices(seen[0])[firsts] @ model.last_matrix.lora_A["default"].weight.T).std(0)
    assert spreads[8:].max() > 5 * spreads[:8].max()


def test_a_long_prompt_fails_alone_and_a_long_reply_is_marked(tmp_path):
    module = module_of(write_model(tmp_path, max_position_embeddings=40))
    turns = [Turn("a", None, text, (), {}) for text in ("hello", "1" * 40, "a")]
    short, long, held = module.policy(Decoding(max_tokens=3)).replies(turns, [None, None, ("12345", "12346")])
    assert long == FailedCall("the prompt and max_tokens do not fit the model's 40 tokens")
    assert short.sample.tokens and (held, held.written, held.is_cut_off) == ("", "123", True)


def test_only_the_chosen_matrices_are_adapted(tiny_model):
    names = module_of(tiny_model, lora_modules=["q_proj"]).get_state()
    assert len(names) == 4 and all(".q_proj." in name for name in names)
    with pytest.raises(InputError, match=r"q_prj.*q_proj"):
        module_of(tiny_model, lora_modules=["q_prj"])
    with pytest.raises(InputError, match="needs down_proj"):
        module_of(tiny_model, lora_modules=["q_proj"], whitened_directions=2)


def test_other_weights_are_refused(tiny_model):
    with pytest.raises(InputError, match="another adapter's"):
        module_of(tiny_model).set_state(module_of(tiny_model, lora_rank=2).get_state())


@given(st.sets(st.lists(st.integers(2, 4), max_size=5).map(tuple), min_size=1), st.integers())
def test_a_grammar_gives_only_its_replies_and_each_of_them(replies, seed):
    grammar, generator = grammar_of(((*each, 1), str(each)) for each in replies), random.Random(seed)
    for wanted in [*replies, None]:
        generation = Generation((0,), grammar, [1], 6)
        while not generation.is_done:
            assert len(generation.allowed) > 1
            place = len(generation.sample.tokens)
            generation.take(
                generator.choice(generation.allowed) if wanted is None else (*wanted, 1)[place], 0.0
            )
        written = tuple(generation.sample.tokens[:-1])
        assert written in replies and wanted in (None, written)
        assert generation.grammar.reply == str(written) and not generation.is_cut_off


def test_tokens_are_drawn_by_their_probabilities_with_no_top_k():
    logits = torch.linspace(0, 2, 200)
    generations = [Generation((0,), None, [-1], 1, seed) for seed in range(4000)]
    choose(generations, logits.expand(4000, -1), None, 2.0)
    low = sum(generation.sample.tokens[0] < 100 for generation in generations) / 4000
    assert low == pytest.approx(float((logits / 2).softmax(0)[:100].sum()), abs=0.025)
