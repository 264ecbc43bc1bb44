"""Catalogs for observations that begin with images, which go through a CNN before the usual layers."""

import dataclasses
import math
from typing import Any

import gymnasium as gym
import torch
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT, Encoder
from ray.rllib.core.models.configs import CNNEncoderConfig, ModelConfig
from ray.rllib.core.models.torch.base import TorchModel

from rllib_envs.utils.errors import InputError

_SMALL, _LAST_SIDE = 16, 8


def default_filters(height: int, width: int) -> list[list[Any]]:
    """Channels, kernel, stride and padding. A large image is halved until it is small."""
    if max(height, width) <= _SMALL:
        return [[16, 2, 1, "valid"], [16, 2, 1, "valid"]]
    halvings = math.ceil(math.log2(max(height, width) / _LAST_SIDE))
    return [[32 if layer else 16, 3, 2, "same"] for layer in range(halvings)]


@dataclasses.dataclass
class ImageEncoderConfig(ModelConfig):
    frames: int = 1
    cnns: Any = ()
    mlp: Any = None

    @property
    def output_dims(self) -> Any:
        return self.mlp.output_dims

    def build(self, framework: str = "torch") -> "ImageEncoder":
        return ImageEncoder(self)


class ImageEncoder(TorchModel, Encoder):
    """An image's frames become its channels."""

    def __init__(self, config: ImageEncoderConfig) -> None:
        TorchModel.__init__(self, config)
        Encoder.__init__(self, config)
        self.cnns = torch.nn.ModuleList(each.build("torch") for each in config.cnns)
        self.mlp = config.mlp.build("torch")

    def _forward(self, inputs: dict[str, Any], **_: Any) -> Any:
        rest, features = inputs[Columns.OBS].unflatten(1, (self.config.frames, -1)), []
        for cnn, config in zip(self.cnns, self.config.cnns, strict=True):
            shape = config.input_dims
            size = math.prod(shape) // self.config.frames
            image, rest = rest[..., :size].unflatten(2, (*shape[:2], -1)), rest[..., size:]
            features.append(cnn({Columns.OBS: image.movedim(1, 3).flatten(3)})[ENCODER_OUT])
        return self.mlp({Columns.OBS: torch.cat([*features, rest.flatten(1)], 1)})


class _Images:
    @classmethod
    def _get_encoder_config(
        cls, observation_space: Any, model_config_dict: dict[str, Any], action_space: Any = None
    ) -> Any:
        usual, model = super()._get_encoder_config, model_config_dict  # type: ignore[misc]
        if model["use_lstm"]:  # which asks again, for the layers before it
            return usual(observation_space, model, action_space)
        cnns = [
            CNNEncoderConfig(
                input_dims=(height, width, channels * model["frames"]),
                cnn_filter_specifiers=model["conv_filters"] or default_filters(height, width),
                cnn_activation=model["conv_activation"],
            )
            for height, width, channels in model["images"]
        ]
        for cnn in cnns:
            if min(dataclasses.replace(cnn, flatten_at_end=False).output_dims) < 1:
                raise InputError(f"model.conv_filters leave nothing of an image of shape {cnn.input_dims}")
        size = observation_space.shape[0] + sum(
            cnn.output_dims[0] - math.prod(cnn.input_dims) for cnn in cnns
        )
        mlp = usual(gym.spaces.Box(-math.inf, math.inf, (size,)), model, action_space)
        return ImageEncoderConfig(
            input_dims=observation_space.shape, frames=model["frames"], cnns=cnns, mlp=mlp
        )


class ImagePPOCatalog(_Images, PPOCatalog):
    pass


class ImageDQNCatalog(_Images, DQNCatalog):
    pass


class ImageSACCatalog(_Images, SACCatalog):
    pass
