"""A numeric policy as `policy.onnx`, checked against the policy itself, and the JSON file that describes it."""

import contextlib
import copy
import dataclasses
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rllib_envs.adapters.datasets.columns import leaves
from rllib_envs.adapters.space_maps import MASK, Layout, SpaceMap
from rllib_envs.adapters.wrappers import Given
from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Game, random_player
from rllib_envs.core.policy import Batch
from rllib_envs.experiments.algorithms.checkpoint import Checkpoint
from rllib_envs.experiments.algorithms.trained import standalone
from rllib_envs.experiments.envs.factory import EnvFactory
from rllib_envs.rllib.modules.mapped import LoadedPolicy
from rllib_envs.rllib.modules.traceable import NEXT_STATE, STATE, TraceablePolicy
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.files import to_json
from rllib_envs.utils.imports import cause_of

FORMAT = 2
_ROWS, _STEPS = 3, 4  # of the test vectors
_TOLERANCE = 1e-3

Feed = dict[str, Array]


def onnx_files(
    checkpoint: Checkpoint, trained_in: Callable[[], EnvFactory], agent: str | None
) -> dict[str, bytes | str]:
    require("onnx", "onnx")
    runtime, game = require("onnxruntime", "onnx"), None
    about: dict[str, Any] = {"env": None, "env_config": {}}
    with contextlib.suppress(InputError):  # its env may not be installed
        experiment = checkpoint.env_experiment()
        about, spec = {"env": experiment.env, "env_config": experiment.env_config}, experiment.declared
        agent = agent or next((role for role in spec.roles if role in checkpoint.names), None)
        game = spec.make_game(experiment.env_config, _ROWS) if spec.game else None
    policy = standalone(checkpoint, trained_in, agent)
    network = policy.network
    space_map = policy.space_map or SpaceMap.of(
        network.observation_space, network.action_space, Layout(flatten=True)
    )
    graph = TraceablePolicy(network, space_map, policy.wrappers, checkpoint.config)
    feeds = _examples(graph, game)
    model = _traced(graph, feeds[0])
    session, vectors = runtime.InferenceSession(model), list[dict[str, Feed]]()
    for step, feed in enumerate(feeds):
        if step and STATE in feed:
            feed[STATE] = vectors[-1]["outputs"][NEXT_STATE]
        outputs = dict(zip(graph.outputs, session.run(None, feed), strict=True))
        _require_same(outputs, _actions_of(policy, space_map, feed), policy.action_space)
        vectors.append({"inputs": feed, "outputs": outputs})
    seat = next((at for at, each in enumerate(game.agents) if each.startswith(agent or "")), 0) if game else 0
    described = {
        "version": FORMAT,
        **about,
        "wrappers": checkpoint.wrappers,
        "inputs": {name: _described(space) for name, space in graph.inputs.items()},
        "outputs": {name: _described(space) for name, space in graph.outputs.items()},
        "observation_fields": _indexed(game.observation_fields(seat)) if game else [],
        "action_fields": _indexed(game.action_fields(seat)) if game else [],
        "test_vectors": [
            {side: {k: v.tolist() for k, v in feed.items()} for side, feed in each.items()}
            for each in vectors
        ],
    }
    return {"policy.onnx": model, "policy.json": to_json(described)}


def _type_of(space: Any) -> Any:
    return np.uint8 if space.dtype == np.uint8 else np.float32 if space.dtype.kind == "f" else np.int64


def _described(space: Any) -> dict[str, Any]:
    return {"shape": ["batch", *space.shape], "dtype": np.dtype(_type_of(space)).name, "space": str(space)}


def _indexed(fields: list[Any]) -> list[dict[str, Any]]:
    starts = np.cumsum([0, *(field.size for field in fields)]).tolist()
    return [
        {"index": start, **dataclasses.asdict(field)} for start, field in zip(starts, fields, strict=False)
    ]


def _examples(graph: TraceablePolicy, game: Game | None) -> list[Feed]:
    """Steps of random play or, without a game, draws from the spaces."""
    inputs, feeds = copy.deepcopy(graph.inputs), []
    for seed, space in enumerate(inputs.values()):
        space.seed(seed)
    if game:
        game.seed(0)
        game.reset()
    for _ in range(_STEPS):
        feed = {
            name: np.array([space.sample() for _ in range(_ROWS)], _type_of(space))
            for name, space in inputs.items()
        }
        feed = {name: rows.clip(-1e3, 1e3) if rows.dtype.kind == "f" else rows for name, rows in feed.items()}
        for name in feed.keys() & {MASK}:
            feed[name][:, np.cumsum(graph.choices) - 1] = 1  # so that each part allows something
        if game:
            feed["observation"] = game.observations.copy()
            game.step(random_player(game)(game))
        feeds.append(feed | ({STATE: np.zeros_like(feed[STATE])} if STATE in feed else {}))
    return feeds


def _traced(graph: TraceablePolicy, example: Feed) -> bytes:
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # the test vectors check what the tracer warns of
            torch.onnx.export(
                graph,
                tuple(torch.as_tensor(rows[:1]) for rows in example.values()),
                file,  # type: ignore[arg-type]
                input_names=[*graph.inputs],
                output_names=[*graph.outputs],
                dynamic_axes={name: {0: "batch"} for name in (*graph.inputs, *graph.outputs)},
                opset_version=17,
                dynamo=False,
            )
    except RuntimeError as error:
        raise InputError(
            f"{type(graph.module).__name__} cannot be written as ONNX: {cause_of(error)}"
        ) from None
    return file.getvalue()


def _actions_of(policy: LoadedPolicy, space_map: SpaceMap, feed: Feed) -> list[Any]:
    paths = [path for path, _ in space_map.inputs]
    observations = [_nested(dict(zip(paths, row, strict=False))) for row in zip(*feed.values(), strict=True)]
    sources = [Given((None, {MASK: mask})) for mask in feed.get(MASK, [None] * _ROWS)]
    return list(
        policy.act(Batch(np.arange(_ROWS), np.full(_ROWS, None), observations, np.zeros(_ROWS), sources))
    )


def _nested(values: dict[tuple[Any, ...], Any]) -> Any:
    """An observation, from its parts and the keys that lead to them."""
    if () in values:
        return values[()]
    keys = dict.fromkeys(path[0] for path in values)
    inner = {
        key: _nested({path[1:]: part for path, part in values.items() if path[0] == key}) for key in keys
    }
    return tuple(inner[at] for at in range(len(inner))) if inner.keys() == {*range(len(inner))} else inner


def _require_same(outputs: Feed, actions: list[Any], space: spaces.Space[Any]) -> None:
    for row, action in enumerate(actions):
        for rows, (_, expected) in zip(outputs.values(), leaves(space, action), strict=False):
            if not np.allclose(rows[row], expected, _TOLERANCE, _TOLERANCE):
                raise InputError(
                    f"as ONNX, the policy gave {rows[row]} in place of {expected}, so nothing was written; "
                    "its module may branch on its input, or draw random numbers"
                )
