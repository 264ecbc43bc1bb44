"""A PPO module that scores each candidate action with one shared network."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from rllib_envs.rllib.modules.basic import MASKED_LOGIT
from rllib_envs.utils.errors import InputError


class CandidateModule(TorchRLModule, ValueFunctionAPI):
    """For a `Discrete` action, and an observation that holds a row of features per action and then a mask.

    Only allowed rows go through the network. Each is scored beside a summary of the others, so that
    one can be weighed against what else is on offer.
    """

    model_fields = ("fcnet_hiddens",)

    @staticmethod
    def check_model(model: dict[str, Any]) -> None:
        if len(model["fcnet_hiddens"]) != 1:
            raise InputError("model.fcnet_hiddens takes one width here, such as [32], which every layer has")

    def setup(self) -> None:
        self._count = int(self.action_space.n)
        features, width = (
            self.observation_space.shape[0] // self._count - 1,
            self.model_config["fcnet_hiddens"][0],
        )
        self.embed = nn.Sequential(nn.Linear(features, width), nn.ReLU())
        self.summarise = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        self.value = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {Columns.ACTION_DIST_INPUTS: self._forward_train(batch)[Columns.ACTION_DIST_INPUTS]}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        pages, actions, rows, summaries = self._encode(batch[Columns.OBS])
        scores = self.score(rows + summaries.index_select(0, pages))[:, 0]
        logits = scores.new_full((summaries.shape[0], self._count), MASKED_LOGIT).index_put(
            (pages, actions), scores
        )
        return {Columns.ACTION_DIST_INPUTS: logits, Columns.EMBEDDINGS: summaries}

    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        values: Tensor = self.value(self._encode(batch[Columns.OBS])[3] if embeddings is None else embeddings)
        return values[:, 0]

    def _encode(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each allowed row's page, action and embedding, and each page's summary."""
        pages, actions = observations[:, -self._count :].nonzero(as_tuple=True)
        rows = self.embed(
            observations[:, : -self._count].reshape(observations.shape[0], self._count, -1)[pages, actions]
        )
        # A root of summed squares stands in for the maximum, whose gradient is several times slower.
        pooled = rows.new_zeros(observations.shape[0], rows.shape[1])
        pooled = (
            pooled.scatter_add(0, pages[:, None].expand_as(rows), rows.square())
            if torch.onnx.is_in_onnx_export()
            else pooled.index_add(0, pages, rows.square())
        )
        return pages, actions, rows, self.summarise(torch.sqrt(pooled + 1e-6))
