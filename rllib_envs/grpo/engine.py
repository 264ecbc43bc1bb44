"""Running any Hugging Face model on padded batches: writing replies, and the logits of those that were written."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from rllib_envs.grpo.loading import transformers
from rllib_envs.grpo.samples import Generation, Sample, Tokens, choose

# The tokens of prompts and replies in one batch, which bounds its memory.
_TOKENS_AT_ONCE = {"cpu": 8192, "cuda": 65_536}


class Engine:
    """The model stays in evaluation mode, so that dropout cannot set the learner apart from the sampler."""

    # From a tensor of the last layer in the latest call of `logits`, to a row for each choice.
    at_choices: Callable[[torch.Tensor], torch.Tensor]

    def __init__(self, model: Any, padding: int) -> None:
        self.model, self._padding = model, padding
        self.adapter: object = None  # stands for the adapter's weights, and changes when they do
        # Torch prefers cuDNN's attention on recent GPUs. Under a mask it can give NaN gradients
        # (pytorch#196678), and it builds a graph for every new shape.
        torch.backends.cuda.enable_cudnn_sdp(False)

    @torch.no_grad()
    def write(self, generations: Sequence[Generation], temperature: float, max_tokens: int) -> None:
        waiting = sorted(
            (generation for generation in generations if not generation.is_done),
            key=lambda generation: -len(generation.sample.prompt),
        )
        while waiting:
            longest = len(waiting[0].sample.prompt) + max_tokens
            size = max(_TOKENS_AT_ONCE[self.model.device.type] // longest, 1)
            self._write(waiting[:size], temperature, max_tokens)
            waiting = waiting[size:]

    def logits(self, samples: Sequence[Sample], columns: list[int] | None) -> torch.Tensor:
        """A row for each choice of each sample, and a column for each of `columns`, or else for every token."""
        sequences = [sample.sequence() for sample in samples]
        distinct = {sequence: row for row, sequence in enumerate(dict.fromkeys(sequences))}
        rows = [
            distinct[each] for each, sample in zip(sequences, samples, strict=True) for _ in sample.choices
        ]
        positions = [position for sample in samples for position in sample.positions()]
        inputs = self._padded(list(distinct), left=False)
        self.at_choices = lambda hidden: hidden.reshape(*inputs["input_ids"].shape, -1)[rows, positions]
        # Only those rows reach the head, and the model still applies its scale or cap to them.
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, given: self.at_choices(given[0])[None]):
            logits: torch.Tensor = self.model(**inputs, use_cache=False).logits[0]
        return logits if columns is None else logits[:, columns]

    def micro_batches(self, samples: Sequence[Sample], tokens: int) -> Iterator[list[Sample]]:
        """Each batch has at most this many tokens, padding included, unless one sample alone is longer."""
        waiting = sorted(samples, key=lambda sample: -len(sample.prompt) - sample.choices[-1])
        while waiting:
            size = max(tokens // len(waiting[0].sequence()), 1)
            yield waiting[:size]
            waiting = waiting[size:]

    def _padded(self, sequences: Sequence[Tokens], left: bool) -> dict[str, torch.Tensor]:
        def pad(rows: list[torch.Tensor], value: int) -> torch.Tensor:
            side = "left" if left else "right"
            return torch.nn.utils.rnn.pad_sequence(rows, True, value, side).to(self.model.device)

        rows = [torch.tensor(sequence) for sequence in sequences]
        return {
            "input_ids": pad(rows, self._padding),
            "attention_mask": pad(list(map(torch.ones_like, rows)), 0),
        }

    def _write(self, generations: Sequence[Generation], temperature: float, max_tokens: int) -> None:
        library, continues = transformers(), not self.model.config.is_encoder_decoder
        # What a grammar has already forced is read with the prompt.
        forced = [tuple(each.sample.tokens) if continues else () for each in generations]
        starts = [each.sample.prompt + tokens for each, tokens in zip(generations, forced, strict=True)]
        fed = [len(tokens) for tokens in forced]

        def pick(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            due = [
                row
                for row, each in enumerate(generations)
                if not each.is_done and fed[row] == len(each.sample.tokens)
            ]
            if due:
                choose([generations[row] for row in due], scores[due], None, temperature)
            tokens = [
                self._padding if each.is_done else each.sample.tokens[fed[row]]
                for row, each in enumerate(generations)
            ]
            fed[:] = [count + 1 for count in fed]
            picked = torch.tensor(tokens, device=scores.device)[:, None]
            return torch.full_like(scores, -torch.inf).scatter_(1, picked, 0.0)

        def are_done(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            return torch.tensor([generation.is_done for generation in generations], device=tokens.device)

        inputs = self._padded(starts, left=continues)
        self.model.generate(
            **inputs,
            **(self._read_once(starts, inputs) if continues else {}),
            max_new_tokens=max_tokens,
            pad_token_id=self._padding,
            logits_processor=library.LogitsProcessorList([pick]),
            stopping_criteria=library.StoppingCriteriaList([are_done]),
        )

    def _read_once(self, starts: Sequence[Tokens], inputs: dict[str, torch.Tensor]) -> dict[str, object]:
        """The episodes of a group begin alike, so this reads each distinct prompt once, and returns the cache."""
        first = {start: row for row, start in reversed(list(enumerate(starts)))}
        if len(first) == len(starts) or min(map(len, starts)) < 2:
            return {}
        read = self.model.generate(
            **{name: rows[list(first.values()), :-1] for name, rows in inputs.items()},
            max_new_tokens=1,
            pad_token_id=self._padding,
            return_dict_in_generate=True,
        )
        if type(cache := read.get("cache")) is not transformers().DynamicCache:
            return {}
        order = {start: row for row, start in enumerate(first)}
        cache.reorder_cache(torch.tensor([order[start] for start in starts]))
        return {"cache": cache}
