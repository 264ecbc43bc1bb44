"""A frozen model with a LoRA adapter, which is all that is trained, synced and saved."""

import contextlib
import hashlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from rllib_envs.core.compiled import Array
from rllib_envs.grpo.cache import CacheSettings
from rllib_envs.grpo.chat_tokenizer import ChatTokenizer
from rllib_envs.grpo.engine import Engine
from rllib_envs.grpo.linear import fuse_adapters
from rllib_envs.grpo.loading import (
    ADAPTER_CONFIG,
    decoder_layers,
    frozen_model,
    keep_freed_memory,
    load_config,
    load_tokenizer,
    precision_on,
    sharing_weights,
    transformers,
)
from rllib_envs.grpo.settings import Model
from rllib_envs.grpo.sharing import SharingEngine, why_unshared
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.extras import require
from rllib_envs.utils.terminal import say_once


def trainable_config(settings: Model) -> Any:
    """The model's config, if it can be trained as these settings say. No weights are read."""
    require("peft", "hf")
    if Path(settings.name, ADAPTER_CONFIG).is_file():
        raise InputError(
            f"{settings.name} is an adapter; name its base model, and go on from a run with start_from"
        )
    config = load_config(settings.name, settings.revision)
    if config.is_encoder_decoder or type(config) not in transformers().MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"GRPO trains causal language models, and {settings.name} is a {config.model_type}")
    if (settings.lora_layers or 0) > (count := config.get_text_config().num_hidden_layers):
        raise InputError(f"model.lora_layers is {settings.lora_layers}, and {settings.name} has {count}")
    return config


def _matrices(model: Any, settings: Model) -> list[str]:
    """Returns the names of the linear modules to adapt."""
    kinds, layers = (torch.nn.Linear, transformers().Conv1D), decoder_layers(model)
    inside = {module for layer in layers[-(settings.lora_layers or 0) :] for module in layer.modules()}
    endings = {
        name: name.rpartition(".")[2]
        for name, module in model.named_modules()
        if module in inside and isinstance(module, kinds)
    }
    chosen, last = settings.lora_modules or list(endings.values()), list(endings.values())[-1]
    refuse_unknown("matrix in model.lora_modules", chosen, set(endings.values()))
    if settings.whitened_directions and last not in chosen:
        raise InputError(f"model.whitened_directions needs {last} among model.lora_modules")
    return [name for name, ending in endings.items() if ending in chosen]


class AdaptedModel:
    def __init__(self, settings: Model, device: torch.device) -> None:
        trainable_config(settings)
        peft, self._settings = require("peft", "hf"), settings
        # A seed makes RLlib ask for determinism, under which torch would fill the whole of an empty cache.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        dtype = precision_on(device, is_whitened=settings.whitened_directions > 0)
        frozen = frozen_model(settings.name, settings.revision, device, dtype)
        if device.type == "cpu":
            keep_freed_memory()
        names, rank = _matrices(frozen, settings), settings.lora_rank
        wider = {names[-1]: rank + settings.whitened_directions} if settings.whitened_directions else {}
        lora = peft.LoraConfig(
            task_type="CAUSAL_LM",
            revision=settings.revision,
            r=rank,
            lora_alpha=settings.lora_alpha,
            target_modules=names,
            rank_pattern=wider,
            alpha_pattern={name: settings.lora_alpha * width / rank for name, width in wider.items()},
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # which peft sets for itself
            self._peft = peft.get_peft_model(sharing_weights(frozen), lora, revision=settings.revision).eval()
        model = self._peft.get_base_model()
        fuse_adapters(model)
        self.parameters: dict[str, torch.nn.Parameter] = {
            name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad
        }
        self.last_matrix = model.get_submodule(names[-1])
        self._last_inputs, self._rank = self.last_matrix.lora_A["default"].weight, rank
        self.whitened_rows.zero_()
        self._tokenizer = load_tokenizer(settings.name, settings.revision)
        self.chat = ChatTokenizer(self._tokenizer, model)
        layers = len(decoder_layers(frozen))
        cache = CacheSettings(
            frozen_layers=layers - (settings.lora_layers or layers),
            has_frozen_keys=settings.lora_layers == 1 and all(".mlp." in name for name in names),
            mebibytes=settings.cache_mib,
        )
        if reason := why_unshared(frozen, cache):
            say_once(f"{settings.name} trains without sharing prefixes or a cache, because {reason}.")
            self.engine = Engine(model, self.chat.padding)
        else:
            self.engine = SharingEngine(model, self.chat.padding, cache, frozen)
        self.weights_changed()

    @property
    def whitened_rows(self) -> torch.Tensor:
        """The extra inputs of the last matrix's adapter. They are set once, and not trained."""
        rows: torch.Tensor = self._last_inputs.data[self._rank :]
        return rows

    def hold_whitened_rows(self) -> None:
        self._last_inputs.grad[self._rank :] = 0

    def weights(self) -> dict[str, Array]:
        return {name: parameter.detach().cpu().numpy().copy() for name, parameter in self.parameters.items()}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        if {name: each.shape for name, each in weights.items()} != {
            n: p.shape for n, p in self.parameters.items()
        }:
            raise InputError("these weights are another adapter's: the model, its rank or its layers differ")
        for name, parameter in self.parameters.items():
            parameter.data.copy_(torch.tensor(weights[name]))
        self.weights_changed()

    def weights_changed(self) -> None:
        """The cache knows an adapter by its content, so that a learner can use what its runner has read."""
        digest = hashlib.sha256(self._settings.model_dump_json().encode())
        for parameter in self.parameters.values():
            digest.update(parameter.detach().cpu().numpy().data)
        self.engine.adapter = digest.digest()

    @contextlib.contextmanager
    def without_adapter(self) -> Iterator[None]:
        adapter, self.engine.adapter = self.engine.adapter, None
        try:
            with torch.no_grad(), self._peft.disable_adapter():
                yield
        finally:
            self.engine.adapter = adapter

    def save(self, folder: Path) -> None:
        self._peft.save_pretrained(folder, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank form
        self._tokenizer.save_pretrained(folder)
