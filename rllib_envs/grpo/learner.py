"""GRPO's learner: the loss, and gradients that are summed over micro-batches and learners."""

import collections
import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rllib_envs.core.streams import derive_seed
from rllib_envs.grpo.module import ENTROPY, SAMPLES, LanguageModule
from rllib_envs.grpo.policy import Reply, ValidReplies
from rllib_envs.grpo.samples import Sample, keep_allowed
from rllib_envs.grpo.settings import Decoding, Training, value_at
from rllib_envs.grpo.whitening import whiten
from rllib_envs.text.turns import Turn
from rllib_envs.utils.finite import NotFinite

if TYPE_CHECKING:
    from rllib_envs.grpo.config import GRPOConfig

REFERENCE_LOGP, TOKENS = "reference_logp", "tokens"
_IMITATED_TURNS = 32  # in each gradient step of a warm start


def _part(length: int, number: int, count: int) -> slice:
    """Returns one of `count` consecutive parts of a list, which are as equal as can be."""
    return slice(number * length // count, (number + 1) * length // count)


class GRPOLearner(TorchLearner):
    """Subclass it and override `compute_loss_for_module` to change the loss.

    Every learner is given the whole batch, and takes its share of each minibatch.
    """

    def build(self) -> None:
        self.settings: Training = self.config.training_settings()
        self.entropy_coeff = 0.0
        self._sums = collections.defaultdict[str, float](float)
        super().build()

    @property
    def language_module(self) -> LanguageModule:
        module: LanguageModule = self.module[DEFAULT_MODULE_ID]
        return module

    @property
    def share(self) -> slice:
        """This learner's part of a list that every learner is given."""
        learners = max(self.config.num_learners, 1)
        return slice(torch.distributed.get_rank() if learners > 1 else 0, None, learners)

    def configure_optimizers_for_module(self, module_id: str, config: "GRPOConfig | None" = None) -> None:
        parameters = list(self.module[module_id].parameters())
        optimizer = torch.optim.Adam(parameters, betas=(0.9, 0.99))
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=parameters)

    def _make_modules_ddp_if_necessary(self) -> None:
        """DDP needs as many backward passes on each learner, and micro-batches are uneven. See `_step`."""

    def compute_loss_for_module(
        self, *, module_id: str, config: "GRPOConfig", batch: dict[str, Any], fwd_out: dict[str, torch.Tensor]
    ) -> torch.Tensor:
        """This micro-batch's part of the mean over the minibatch's `batch["tokens"]` sampled tokens.

        Args:
            module_id: The module's id.
            config: The `GRPOConfig`.
            batch: For each sampled token, its `advantages`, its `action_logp` when it was sampled, and with a
                KL term its `reference_logp`.
            fwd_out: For each, its `action_logp` and the `entropy` now.
        """
        settings = self.settings
        log_probs, advantages = fwd_out[Columns.ACTION_LOGP], batch[Columns.ADVANTAGES]
        ratio = (log_probs - batch[Columns.ACTION_LOGP]).exp()
        clipped = ratio.clamp(1 - settings.clip_param, 1 + settings.clip_param_high)
        terms = {"policy_loss": -torch.minimum(ratio * advantages, clipped * advantages)}
        loss = terms["policy_loss"] - self.entropy_coeff * fwd_out[ENTROPY]
        if settings.kl_coeff:
            gap = batch[REFERENCE_LOGP] - log_probs
            terms["kl"] = gap.exp() - gap - 1
            loss = loss + settings.kl_coeff * terms["kl"]
        terms["clipped_rate"] = (clipped * advantages < ratio * advantages).float()
        for name, values in terms.items():
            self._sums[name] += float(values.detach().sum()) / batch[TOKENS]
        total: torch.Tensor = loss.sum() / batch[TOKENS]
        return total

    def learn(self, samples: Sequence[Sample], steps: int) -> dict[str, float]:
        """One iteration's updates, after this many env steps. It returns the metrics."""
        settings, module = self.settings, self.language_module
        self.entropy_coeff = value_at(settings.entropy_coeff, steps)
        is_advantage_alone = not (self.entropy_coeff or settings.kl_coeff) and type(self) is GRPOLearner
        minibatches = self._minibatches(samples, settings.num_epochs, settings.minibatches, steps)
        for number, minibatch in enumerate(minibatches):
            tokens = sum(len(sample.choices) for sample in minibatch)
            useful = [sample for sample in minibatch if sample.advantage or not is_advantage_alone]
            references = self._reference_log_probs(useful) if settings.kl_coeff else {}
            for part in self._micro_batches(useful):
                batch: dict[str, object] = {SAMPLES: part, TOKENS: tokens}
                batch[Columns.ACTION_LOGP] = self._tensor([each for s in part for each in s.log_probs])
                batch[Columns.ADVANTAGES] = self._tensor([s.advantage for s in part for _ in s.choices])
                if settings.kl_coeff:
                    batch[REFERENCE_LOGP] = torch.cat([references[id(sample)] for sample in part])
                loss = self.compute_loss_for_module(
                    module_id=DEFAULT_MODULE_ID,
                    config=self.config,
                    batch=batch,
                    fwd_out=module.forward_train(batch),
                )
                self._add_gradient(loss)
            if not number:  # once, since logits for every token are slow
                self._teach_form(minibatch)
            self._step(steps)
        return self._reported()

    def imitate(self, samples: Sequence[Sample], steps: int) -> dict[str, float]:
        """Supervised learning of these replies."""
        count = -(-len(samples) // _IMITATED_TURNS)
        for minibatch in self._minibatches(samples, self.settings.warm_start_epochs, count, steps):
            tokens = sum(len(sample.choices) for sample in minibatch)
            for part in self._micro_batches(minibatch):
                self._add_gradient(
                    -self.language_module.forward_train({SAMPLES: part})[Columns.ACTION_LOGP].sum() / tokens
                )
            self._teach_form(minibatch)
            self._step(steps)
        return self._reported()

    def replies(
        self, turns: Sequence[Turn], options: Sequence[ValidReplies], decoding: Decoding
    ) -> dict[int, Reply]:
        """Samples this learner's share of the replies, and returns them by the places of their turns."""
        replies = self.language_module.policy(decoding).replies(turns[self.share], options[self.share])
        return dict(zip(range(len(turns))[self.share], replies, strict=True))

    def whiten(self, samples: Sequence[Sample]) -> None:
        whiten(
            self.language_module.model, [s for s in samples if s.choices], self.settings.micro_batch_tokens
        )

    def _minibatches(
        self, samples: Sequence[Sample], epochs: int, count: int, steps: int
    ) -> Iterator[list[Sample]]:
        """Every learner draws the same minibatches. They keep a group together, so that it shares its prefixes."""
        by_group = collections.defaultdict[object, list[Sample]](list)
        for place, sample in enumerate(samples):
            by_group[(place,) if sample.group is None else sample.group].append(sample)
        groups, count = list(by_group.values()), min(count, len(samples))
        generator = random.Random(derive_seed("minibatches", self.config.seed, steps))
        for _ in range(epochs):
            generator.shuffle(groups)
            shuffled = [sample for group in groups for sample in generator.sample(group, len(group))]
            yield from (shuffled[_part(len(shuffled), number, count)] for number in range(count))

    def _micro_batches(self, samples: Sequence[Sample]) -> Iterator[list[Sample]]:
        chosen, share = [sample for sample in samples if sample.choices], self.share
        neighbours = chosen[_part(len(chosen), share.start, share.step)]
        return self.language_module.model.engine.micro_batches(neighbours, self.settings.micro_batch_tokens)

    def _reference_log_probs(self, samples: Sequence[Sample]) -> dict[int, torch.Tensor]:
        """Returns those of the model without its adapter, by the id of each sample."""
        module, found = self.language_module, dict[int, torch.Tensor]()
        with module.model.without_adapter():
            for part in self._micro_batches(samples):
                log_probs = module.forward_train({SAMPLES: part})[Columns.ACTION_LOGP]
                found |= zip(
                    map(id, part), torch.split(log_probs, [len(s.choices) for s in part]), strict=True
                )
        return found

    def _teach_form(self, minibatch: Sequence[Sample]) -> None:
        """The loss is minus the log-probability that the model keeps to the grammar unaided. It needs no teacher."""
        held = [sample for sample in minibatch if None not in sample.allowed and self.settings.form_coeff]
        for part in self._micro_batches([sample.whole() for sample in held[:1]]):
            log_probs = self.language_module.model.engine.logits(part, None).float().log_softmax(-1)
            loss = -keep_allowed(log_probs, part[0].allowed, None).logsumexp(-1).sum()
            self._sums["form_loss"] += float(loss.detach())
            self._add_gradient(self.settings.form_coeff * loss)

    def _add_gradient(self, loss: torch.Tensor) -> None:
        self._sums["total_loss"] += float(loss.detach())
        loss.backward()  # type: ignore[no-untyped-call]

    def _step(self, steps: int) -> None:
        model, optimizer = self.language_module.model, self.get_optimizer()
        parameters = list(model.parameters.values())
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
        if self.config.num_learners > 1:
            torch.distributed.all_reduce(flat)
        for parameter, gradient in zip(
            parameters, torch.split(flat, [p.numel() for p in parameters]), strict=True
        ):
            parameter.grad = gradient.view_as(parameter)
        model.hold_whitened_rows()
        norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.grad_clip or torch.inf)
        if not norm.isfinite():
            raise NotFinite("the gradient is not finite; lower training.lr, and resume the run")
        self._sums["gradient_norm"] += float(norm) / max(self.config.num_learners, 1)
        self._sums["steps"] += 1
        optimizer.param_groups[0]["lr"] = value_at(self.settings.lr, steps)
        optimizer.step()
        optimizer.zero_grad()
        model.weights_changed()

    def _reported(self) -> dict[str, float]:
        """Returns this learner's part of each metric's mean over the gradient steps, and starts again."""
        sums, self._sums = self._sums, collections.defaultdict(float)
        count = sums.pop("steps", 1)
        return {name: total / count for name, total in sums.items()}

    def _tensor(self, values: list[float]) -> torch.Tensor:
        return torch.tensor(values, device=self.device)
