"""Inputs for the adapter that show it the state.

Where a small model makes a choice, under 1% of its last activations varies with the state, so plain LoRA
learns a nearly constant reply. These directions are that small part, scaled up.
"""

import collections
from collections.abc import Sequence

import torch

from rllib_envs.grpo.adapter import AdaptedModel
from rllib_envs.grpo.samples import Sample, Tokens, columns_for

EPISODES = 128  # of random valid replies, to find the directions in
_WHOLE_REPLIES = 32  # of them, whose forced tokens the directions should ignore
_CHOICE_POINTS = 6
_RIDGE = 0.1  # of the mean variance
_SCALE = 11.0  # the root mean square of each direction's output, about four times a random one's


@torch.no_grad()
def whiten(model: AdaptedModel, samples: Sequence[Sample], micro_batch_tokens: int) -> None:
    step = max(len(samples) // _WHOLE_REPLIES, 1)
    samples = [sample if place % step else sample.whole() for place, sample in enumerate(samples)]
    parts, inputs = list[torch.Tensor](), list[torch.Tensor]()
    # A choice point is a set of allowed tokens. Under it are its rows, by what the reply had said until then.
    points: dict[Tokens, dict[Tokens, list[int]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for batch in model.engine.micro_batches(samples, micro_batch_tokens):
        choices = [(s, place, each) for s in batch for place, each in zip(s.choices, s.allowed, strict=True)]
        for row, (sample, place, allowed) in enumerate(choices, sum(map(len, parts))):
            if allowed and len(allowed) > 1:
                points[allowed][tuple(sample.tokens[:place])].append(row)
        with model.last_matrix.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
            model.engine.logits(batch, columns_for([allowed for _, _, allowed in choices]))
        parts.append(model.engine.at_choices(inputs.pop()).cpu().double())
    commonest = sorted(points.values(), key=lambda point: -sum(map(len, point.values())))[:_CHOICE_POINTS]
    if commonest:
        rows = model.whitened_rows
        directions = _directions(torch.cat(parts), [list(point.values()) for point in commonest], len(rows))
        rows[: len(directions)] = directions.to(rows)
        model.weights_changed()


def _directions(inputs: torch.Tensor, points: list[list[list[int]]], count: int) -> torch.Tensor:
    """For each choice point, those in which the state matters most there, and least is going on anywhere else."""
    moments = inputs.T @ inputs / len(inputs)
    moments.diagonal().add_(_RIDGE * moments.diagonal().mean())
    root, found = torch.linalg.cholesky(moments), []
    for place, point in enumerate(points):
        by_state = torch.cat([inputs[rows] - inputs[rows].mean(0) for rows in point])
        whitened = torch.linalg.solve_triangular(root.T, by_state, upper=True, left=False)
        _, sizes, axes = torch.linalg.svd(whitened / len(whitened) ** 0.5, full_matrices=False)
        kept = torch.nonzero(sizes > 1e-2)[: (count + place) // len(points), 0]
        found.append(
            torch.linalg.solve_triangular(root, axes[kept] / sizes[kept, None], upper=False, left=False)
        )
    return _SCALE * torch.cat(found)
