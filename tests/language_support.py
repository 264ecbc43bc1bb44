"""Tiny language models, made on the spot, and a text env that they can learn."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import rllib_envs
from rllib_envs import TextEnv

SPECIAL = ["<pad>", "<end>", "<user>", "<assistant>", "<system>", "<think>", "</think>"]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
ANSWERS = {"first red": "north", "first blue": "south", "second red": "east", "second blue": "west"}


def write_model(folder, kind="llama", words=None, **settings):
    """With `words` it knows only those, and otherwise any text, in 600 tokens."""
    if words:
        core = Tokenizer(models.WordLevel({word: n for n, word in enumerate([*SPECIAL, *words])}, "<pad>"))
        core.pre_tokenizer = pre_tokenizers.Whitespace()
    else:
        core = Tokenizer(models.BPE())
        core.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        )
        core.decoder = decoders.ByteLevel()
        env = rllib_envs.make("NegotiationText-v0", prompt="brief")
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=600, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
        )
        core.train_from_iterator([env.reset(seed=0)[0], *env.valid_replies(), string.printable], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", pad_token="<pad>", extra_special_tokens=SPECIAL[2:]
    )
    tokenizer.chat_template = TEMPLATE
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 4096,
    }
    if kind != "gpt2":
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
    tokens = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **{"initializer_range": 0.2} | sizes | tokens | settings)
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def module_of(name, training=(), **model):
    """With an adapter that is not zero, and the same whatever the engine."""
    from rllib_envs.grpo.module import LanguageModule

    config = {"version": 1, "model": {"name": name, **model}, "prompt": {}, "training": dict(training)}
    module, generator = LanguageModule(model_config=config), torch.Generator().manual_seed(1)
    state = module.get_state()
    module.set_state({key: 0.1 * torch.randn(state[key].shape, generator=generator).numpy() for key in state})
    return module


def write_compass_model(folder):
    return write_model(folder, words=["first", "second", "red", "blue", *ANSWERS.values()])


class Compass(TextEnv):
    """Two turns. Each shows a colour, and the right direction depends on both the colour and the turn."""

    outcome_schema = {"right": float}  # noqa: RUF012

    def __init__(self, config=None):
        super().__init__()
        self.fails_at, self.turns = (config or {}).get("fails_at"), 0

    def valid_replies(self):
        return tuple(ANSWERS.values())

    def start_episode(self, seed, options):
        self.cues = [f"{turn} {self.np_random.choice(['red', 'blue'])}" for turn in ("first", "second")]
        self.right = 0.0
        return self.cues[0], {}

    def play_turn(self, reply):
        self.turns += 1
        if self.turns == self.fails_at:
            raise KeyError("no such room")
        reward = 0.5 * (reply == ANSWERS[self.cues.pop(0)])
        self.right += reward
        if self.cues:
            return self.cues[0], reward, False, False, {}
        return "", reward, True, False, {"outcome": {"right": self.right}}
