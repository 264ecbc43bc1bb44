"""Writing a reply token by token, freely or under a grammar, and the record of it that is trained on."""

import dataclasses
import itertools
import operator
import random
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import torch

from rllib_envs.utils.finite import NotFinite

Tokens: TypeAlias = tuple[int, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Grammar:
    """A tree of valid replies. At each node the `forced` tokens come next, and then one of `allowed`, if any."""

    forced: Tokens
    allowed: Tokens
    after: dict[int, "Grammar"]
    reply: str = ""  # once it is over


def grammar_of(replies: Iterable[tuple[Tokens, str]]) -> Grammar:
    """Builds the tree from each reply's tokens, which end with a stop token, and its text."""
    return _subtree(sorted(dict(replies).items()), 0)


def _subtree(replies: Sequence[tuple[Tokens, str]], start: int) -> Grammar:
    (first, text), (last, _) = replies[0], replies[-1]
    if len(replies) == 1:
        return Grammar(first[start:], (), {}, text)
    fork = shared_length(first, last)
    branches = itertools.groupby(replies, key=lambda reply: reply[0][fork])
    after = {token: _subtree(list(branch), fork + 1) for token, branch in branches}
    return Grammar(first[start:fork], tuple(after), after)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return next(differences, min(len(first), len(second)))


@dataclasses.dataclass(slots=True)
class Sample:
    """One turn. Only the model's choices are trained on, so tokens that a grammar forces are not listed as such."""

    prompt: Tokens
    tokens: list[int] = dataclasses.field(default_factory=list)
    choices: list[int] = dataclasses.field(default_factory=list)  # places in `tokens`
    allowed: list[Tokens | None] = dataclasses.field(default_factory=list)  # at each choice; None is any
    log_probs: list[float] = dataclasses.field(default_factory=list)  # of each choice, when it was sampled
    advantage: float = 0.0
    group: int | None = None  # its place in the iteration; a group's samples are learnt from together

    def sequence(self) -> Tokens:
        """The tokens that the model has to read to make all of the choices."""
        return self.prompt + tuple(self.tokens[: self.choices[-1]])

    def positions(self) -> list[int]:
        """Where in the sequence the logits of each choice are."""
        return [len(self.prompt) + place - 1 for place in self.choices]

    def whole(self) -> "Sample":
        """A copy in which every token is a choice, among those that the grammar allowed there."""
        allowed = dict(zip(self.choices, self.allowed, strict=True))
        options = [allowed.get(place, (token,)) for place, token in enumerate(self.tokens)]
        return Sample(self.prompt, self.tokens, list(range(len(self.tokens))), options)


class Generation:
    """A reply that is being written. It has its own random stream, so batching does not change it."""

    __slots__ = ("_max_tokens", "_stops", "grammar", "is_cut_off", "is_done", "random", "sample")

    def __init__(
        self, prompt: Tokens, grammar: Grammar | None, stops: Collection[int], max_tokens: int, seed: int = 0
    ) -> None:
        self.sample, self.grammar, self.random = Sample(prompt), grammar, random.Random(seed)
        self._stops, self._max_tokens = stops, max_tokens
        self.is_done = self.is_cut_off = False
        self._advance()

    @property
    def allowed(self) -> Tokens | None:
        return self.grammar.allowed if self.grammar else None

    @property
    def room(self) -> int:
        """How many more tokens it may have."""
        return self._max_tokens - len(self.sample.tokens)

    def take(self, token: int, log_prob: float) -> None:
        sample = self.sample
        sample.choices.append(len(sample.tokens))
        sample.allowed.append(self.allowed)
        sample.log_probs.append(log_prob)
        sample.tokens.append(token)
        self.grammar = self.grammar and self.grammar.after[token]
        self._advance()

    def _advance(self) -> None:
        tokens = self.sample.tokens
        if self.grammar:
            tokens += self.grammar.forced
        has_stopped = not self.grammar.allowed if self.grammar else bool(tokens) and tokens[-1] in self._stops
        self.is_cut_off = len(tokens) + (not has_stopped) > self._max_tokens
        self.is_done = has_stopped or self.is_cut_off
        del tokens[self._max_tokens :]


def columns_for(allowed: Collection[Tokens | None]) -> list[int] | None:
    """The only tokens whose logits these choices need, or None for all."""
    distinct = set(allowed)
    return None if None in distinct else sorted({token for each in distinct for token in each or ()})


def keep_allowed(
    scores: torch.Tensor, allowed: Sequence[Tokens | None], columns: list[int] | None
) -> torch.Tensor:
    """Sets the scores of the tokens that each row does not allow to minus infinity."""
    distinct = {each: row for row, each in enumerate(dict.fromkeys(allowed))}
    if list(distinct) == [None]:
        return scores
    barred = torch.ones(len(distinct), scores.shape[1], dtype=torch.bool)
    for each, row in distinct.items():
        barred[row, slice(None) if each is None else places_of(each, columns)] = False
    return scores.masked_fill(barred.to(scores.device)[[distinct[each] for each in allowed]], -torch.inf)


def places_of(tokens: Sequence[int], columns: list[int] | None) -> torch.Tensor:
    wanted = torch.tensor(tokens)
    return wanted if columns is None else torch.searchsorted(torch.tensor(columns), wanted)


def choose(
    generations: Sequence[Generation], logits: torch.Tensor, columns: list[int] | None, temperature: float
) -> None:
    """Gives each generation its next token. `logits` has a row for each."""
    scores = keep_allowed(logits.float(), [generation.allowed for generation in generations], columns)
    log_probs = (scores / (temperature or 1.0)).log_softmax(-1)
    if temperature:
        totals = log_probs.exp().cumsum(-1, dtype=torch.float64)
        draws = totals.new_tensor([[generation.random.random()] for generation in generations])
        picked = torch.searchsorted(totals, draws * totals[:, -1:], right=True)
    else:
        picked = scores.argmax(-1, keepdim=True)
    if not (chosen := log_probs.gather(1, picked.clamp(max=scores.shape[1] - 1))[:, 0]).isfinite().all():
        raise NotFinite("the model gave NaN; if it is being trained, lower the learning rate")
    for generation, place, log_prob in zip(generations, picked[:, 0].tolist(), chosen.tolist(), strict=True):
        generation.take(place if columns is None else columns[place], log_prob)
