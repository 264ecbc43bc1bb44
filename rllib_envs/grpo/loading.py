"""Loading Hugging Face models. A model's own code is never run."""

import contextlib
import copy
import ctypes
import functools
import itertools
import json
import platform
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from rllib_envs.grpo.linear import use_onednn
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require

ADAPTER_CONFIG = "adapter_config.json"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def transformers() -> ModuleType:
    library: ModuleType = require("transformers", "hf")
    library.logging.disable_progress_bar()
    return library


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:  # a quantised checkpoint needs the library that made it
        raise InputError(
            f"the model {name!r} needs a library that is not installed: {' '.join(str(error).split())[:400]}"
        ) from None
    except (OSError, ValueError, RuntimeError, LookupError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the model {name!r}: {cause}") from None


def load_config(name: str, revision: str | None = None) -> Any:
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():  # and so is no name on a hub
        raise InputError(f"cannot load the model {name!r}: there is no such folder")
    library = transformers()
    with loading(name):
        return library.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    library = transformers()
    with loading(name):
        return library.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)


def fetch(name: str, revision: str | None) -> str | None:
    """Reads the model once, so that a fault shows now and not in a trial. It returns a hub model's commit."""
    library, config = transformers(), load_config(name, revision)
    load_tokenizer(name, revision)
    if not getattr(config, "quantization_config", None):  # which may need its GPU
        with loading(name):
            library.AutoModelForCausalLM.from_pretrained(name, revision=revision, trust_remote_code=False)
    with loading(name):
        place = Path(library.utils.cached_file(name, "config.json", revision=revision))
    return None if Path(name).is_dir() else place.parent.name


def precision_on(device: torch.device, is_whitened: bool) -> torch.dtype:
    """On most CPUs, bfloat16 is several times slower. Whitened inputs amplify its noise to the size of their signal."""
    has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 and not is_whitened else torch.float32


def keep_freed_memory() -> None:
    """glibc would return each pass's activations to the system, and the next would fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, largest = ctypes.CDLL(None).mallopt, 2**31 - 1
        if mallopt(_M_MMAP_THRESHOLD, largest):  # which an old glibc refuses
            mallopt(_M_TRIM_THRESHOLD, largest)


@functools.lru_cache(maxsize=1)
def frozen_model(name: str, revision: str | None, device: torch.device, dtype: torch.dtype) -> Any:
    """One for the whole process. Use `sharing_weights` before adding an adapter."""
    library, config = transformers(), load_config(name, revision)
    kind = library.AutoModelForSeq2SeqLM if config.is_encoder_decoder else library.AutoModelForCausalLM
    with loading(name):
        model = kind.from_pretrained(
            name,
            revision=revision,
            dtype=dtype,
            device_map=device if device.type == "cuda" else None,
            trust_remote_code=False,
        )
    # Only the special tokens are kept, so that a folder's beams, top-k and penalties play no part.
    stored = model.generation_config
    kept = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")
    model.generation_config = library.GenerationConfig(**{key: getattr(stored, key, None) for key in kept})
    use_onednn(model.requires_grad_(False).eval())
    return model


def decoder_layers(model: Any) -> torch.nn.ModuleList:
    count = model.config.get_text_config().num_hidden_layers
    stacks = [each for each in model.get_decoder().modules() if isinstance(each, torch.nn.ModuleList)]
    return min(stacks, key=lambda each: abs(len(each) - count))


def sharing_weights(model: torch.nn.Module) -> torch.nn.Module:
    """A copy of the modules, with the same tensors."""
    tensors = itertools.chain(model.parameters(), model.buffers())
    return copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})


def file_of(name: str, file: str) -> Path | None:
    """A file in a model's folder or its repository on the hub, if it has one."""
    if (folder := Path(name).expanduser()).is_dir() or name.startswith(("/", ".", "~")):
        return folder / file if (folder / file).is_file() else None
    library = transformers()
    with loading(name):
        found = library.utils.cached_file(
            name,
            file,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
    return Path(found) if found else None


def load_for_inference(name: str) -> tuple[Any, Any]:
    """The model and tokenizer of a name or a folder, which may be an adapter's."""
    name = str(folder) if (folder := Path(name).expanduser()).is_dir() else name
    adapter = file_of(name, ADAPTER_CONFIG)
    with loading(name):
        about = json.loads(adapter.read_bytes()) if adapter else {}
        base = about["base_model_name_or_path"] if adapter else name
    # Whitened inputs show in an adapter's config as one matrix with a rank of its own.
    is_whitened, device = len(about.get("rank_pattern") or {}) == 1, best_device()
    model = frozen_model(base, about.get("revision"), device, precision_on(device, is_whitened))
    if not adapter:
        return sharing_weights(model), load_tokenizer(name)
    peft = require("peft", "hf")
    with loading(name):
        model = peft.PeftModel.from_pretrained(sharing_weights(model), name).get_base_model()
    has_tokenizer = file_of(name, "tokenizer_config.json")
    return model, load_tokenizer(name) if has_tokenizer else load_tokenizer(base, about.get("revision"))
