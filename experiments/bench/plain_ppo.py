"""PPO in plain torch on the batched env: the yardstick for the fast path.

It is tuned as a hand-written loop would be: no distribution objects, softmax along the fast axis,
inverse-CDF sampling, values in one pass after the rollout, fused Adam, and no metrics at all.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn


def _network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class PlainPPO:
    def __init__(self, env: Any, training: dict[str, Any]) -> None:
        self.env, self.training = env, training
        self.heads = env.single_action_space.nvec.tolist()
        self.offsets = torch.tensor([0, *self.heads[:-1]]).cumsum(0)[:, None]
        features = env.single_observation_space.shape[0]
        self.policy, self.value = _network(features, sum(self.heads)), _network(features, 1)
        parameters = [*self.policy.parameters(), *self.value.parameters()]
        self.optimizer = torch.optim.Adam(parameters, training["lr"], fused=True)
        self.observations = torch.from_numpy(env.reset(seed=0)[0])
        self.resetting = torch.zeros(env.num_envs, dtype=torch.bool)

    def train(self) -> int:
        """One iteration; returns the steps it took."""
        observations, chosen, old_log_probs, advantages, targets = self._collect()
        steps, size, clip = len(observations), self.training["minibatch_size"], self.training["clip_param"]
        epochs = self.training["num_epochs"]
        order = torch.cat([torch.randperm(steps) for _ in range(epochs + 1)])
        for rows in torch.split(order, size)[: math.ceil(epochs * steps / size)]:
            seen, advantage = observations.index_select(0, rows), advantages[rows]
            log_probs = torch.cat(self._log_probs(seen))
            ratio = (log_probs.gather(0, chosen.index_select(1, rows)).sum(0) - old_log_probs[rows]).exp()
            loss = (
                nn.functional.mse_loss(self.value(seen)[:, 0], targets[rows])
                - torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()
                + (log_probs.exp() * log_probs).sum() * (self.training["entropy_coeff"] / size)
            )
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return steps

    def _log_probs(self, observations: Tensor) -> list[Tensor]:
        return [
            head.log_softmax(0)
            for head in self.policy(observations).T.contiguous().split_with_sizes(self.heads)
        ]

    @torch.no_grad()
    def _collect(self) -> tuple[Tensor, ...]:
        records, steps = [], 0
        while steps < self.training["train_batch_size_per_learner"]:
            heads = self._log_probs(self.observations)
            draws = torch.rand(len(heads), self.env.num_envs)
            actions = torch.stack(
                [(h[:-1].exp().cumsum(0) < d).sum(0) for h, d in zip(heads, draws, strict=True)]
            )
            chosen = actions + self.offsets
            following, reward, done, _, _ = map(_tensor, self.env.step(actions.T.numpy()))
            log_prob = torch.cat(heads).gather(0, chosen).sum(0)
            records.append((self.observations, chosen.T, log_prob, reward.float(), ~done, ~self.resetting))
            steps += self.env.num_envs - int(self.resetting.sum())
            self.observations, self.resetting = following, done

        observations, chosen, log_probs, rewards, running, real = map(torch.stack, zip(*records, strict=True))
        values = torch.stack([self.value(step)[:, 0] for step in (*observations, self.observations)])
        carry = self.training["gamma"] * running
        advantages = rewards + carry * values[1:] - values[:-1]
        for step in reversed(range(len(records) - 1)):
            advantages[step] += self.training["lambda_"] * carry[step] * advantages[step + 1]
        targets, advantages = (advantages + values[:-1])[real], advantages[real]
        advantages = (advantages - advantages.mean()) / advantages.std()
        return observations[real], chosen[real].T.contiguous(), log_probs[real], advantages, targets


def _tensor(value: Any) -> Any:
    return value if isinstance(value, dict) else torch.from_numpy(value)
