"""GRPO's `RLModule`."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from rllib_envs.core.compiled import Array
from rllib_envs.grpo.adapter import AdaptedModel
from rllib_envs.grpo.policy import ModelPolicy, Reply
from rllib_envs.grpo.samples import Sample, columns_for, keep_allowed, places_of
from rllib_envs.grpo.settings import Decoding, Model, Training
from rllib_envs.text.chat import Prompting
from rllib_envs.text.turns import Turn
from rllib_envs.utils.errors import InputError

FORMAT = 2  # which added `chat_template_kwargs`
SAMPLES, ENTROPY = "samples", "entropy"


class LanguageModule(TorchRLModule):
    """Its state is the adapter alone. The model is loaded on first use, so a module that only holds state is free.

    `forward_inference` and `forward_exploration` take a list of observations under `obs`, and give replies.
    """

    def setup(self) -> None:
        if self.model_config["version"] > FORMAT:
            raise InputError("this checkpoint is from a later version of rllib-envs; upgrade to open it")
        self.settings = Model.parse(self.model_config["model"], "model")
        self.prompting = Prompting.parse(self.model_config["prompt"], "prompt")
        self.training_settings = Training.parse(self.model_config["training"], "training")
        self._device, self._waiting_state, self._calls = torch.device("cpu"), dict[str, Array](), 0

    def to(self, device: torch.device | str) -> Self:
        """Chooses where the model will be loaded. Its weights are shared, so they are never moved."""
        self._device = torch.device(device)
        return self

    @functools.cached_property
    def model(self) -> AdaptedModel:
        model = AdaptedModel(self.settings, self._device)
        if self._waiting_state:
            model.set_weights(self._waiting_state)
            self._waiting_state = {}
        return model

    def parameters(self, recurse: bool = True) -> Iterator[torch.nn.Parameter]:
        return iter(self.model.parameters.values())

    def get_state(self, *_: object, **__: object) -> dict[str, Array]:
        return self._waiting_state or self.model.weights()

    def set_state(self, state: Mapping[str, Array]) -> None:
        if "model" in vars(self):
            self.model.set_weights(state)
        else:
            self._waiting_state = dict(state)

    def policy(self, decoding: Decoding, prompting: Prompting | None = None) -> ModelPolicy:
        return ModelPolicy(self.model.engine, self.model.chat, prompting or self.prompting, decoding)

    def _forward_inference(self, batch: Mapping[str, Sequence[str]], **_: object) -> dict[str, list[Reply]]:
        return self._replies(batch, explore=False)

    def _forward_exploration(self, batch: Mapping[str, Sequence[str]], **_: object) -> dict[str, list[Reply]]:
        return self._replies(batch, explore=True)

    def _replies(self, batch: Mapping[str, Sequence[str]], explore: bool) -> dict[str, list[Reply]]:
        turns = [Turn(str(place), None, text, (), {}) for place, text in enumerate(batch[Columns.OBS])]
        self._calls += 1
        policy = self.policy(self.training_settings.decoding(explore, seed=self._calls))
        return {Columns.ACTIONS: policy.replies(turns, [None] * len(turns))}

    def _forward_train(self, batch: Mapping[str, Sequence[Sample]], **_: object) -> dict[str, torch.Tensor]:
        """Returns the log-probability of each choice of each sample, and the entropy there."""
        samples = batch[SAMPLES]
        allowed = [each for sample in samples for each in sample.allowed]
        columns, temperature = columns_for(allowed), self.training_settings.temperature
        scores = keep_allowed(
            self.model.engine.logits(samples, columns).float() / temperature, allowed, columns
        )
        log_probs = scores.log_softmax(-1)
        taken = places_of([sample.tokens[place] for sample in samples for place in sample.choices], columns)
        with torch.set_grad_enabled(torch.is_grad_enabled() and bool(self.training_settings.entropy_coeff)):
            entropy = -(log_probs.exp() * log_probs.clamp(min=-1e4)).sum(-1)
        return {
            Columns.ACTION_LOGP: log_probs.gather(1, taken.to(scores.device)[:, None])[:, 0],
            ENTROPY: entropy,
        }
