"""A numeric policy as `policy.onnx`, checked against the policy itself, and the JSON file that describes it."""

import contextlib
import copy
import dataclasses
import io
import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rllib_envs.adapters.datasets.columns import leaves
from rllib_envs.adapters.space_maps import MASK, Layout, SpaceMap
from rllib_envs.core.compiled import Array
from rllib_envs.core.game import Game, random_player
from rllib_envs.core.policy import Batch
from rllib_envs.experiments.evaluation.trained import Checkpoint, policy_and_map
from rllib_envs.rllib.modules.mapped import Mapped
from rllib_envs.rllib.modules.standalone import NEXT_STATE, STATE, Standalone
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.extras import require
from rllib_envs.utils.files import to_json
from rllib_envs.utils.imports import cause_of

FORMAT = 1
_ROWS, _STEPS = 3, 4  # of the test vectors
_TOLERANCE = 1e-3

Feed = dict[str, Array]


def onnx_files(found: Checkpoint, name: str) -> dict[str, bytes | str]:
    require("onnx", "onnx")
    runtime, (policy, stored) = require("onnxruntime", "onnx"), policy_and_map(found, name)
    space_map = stored or SpaceMap(policy.observation_space, policy.action_space, Layout(flatten=True))
    graph, game = Standalone(policy, space_map, found.config), None
    about: dict[str, Any] = {"env": None, "env_config": {}}
    with contextlib.suppress(InputError):  # its env may not be installed
        experiment = found.env_experiment()
        about = {"env": experiment.env, "env_config": experiment.env_config}
        if experiment.spec.game and not found.wrappers:
            game = experiment.spec.make_game(experiment.env_config, _ROWS)
    feeds = _examples(graph, game)
    model = _traced(graph, feeds[0])
    session, vectors = runtime.InferenceSession(model), list[dict[str, Feed]]()
    player = Mapped(policy, stored) if stored else policy
    for step, feed in enumerate(feeds):
        if step and STATE in feed:
            feed[STATE] = vectors[-1]["outputs"][NEXT_STATE]
        outputs = dict(zip(graph.outputs, session.run(None, feed), strict=True))
        _require_same(outputs, _own_actions(player, space_map, feed), space_map.actions.own)
        vectors.append({"inputs": feed, "outputs": outputs})
    agent = next((at for at, each in enumerate(game.agents) if each.startswith(name)), 0) if game else 0
    described = {
        "version": FORMAT,
        **about,
        "wrappers": found.wrappers,
        "inputs": {name: _described(space) for name, space in graph.inputs.items()},
        "outputs": {name: _described(space) for name, space in graph.outputs.items()},
        "observation_fields": _indexed(game.observation_fields(agent)) if game else [],
        "action_fields": _indexed(game.action_fields(agent)) if game else [],
        "test_vectors": [
            {side: {k: v.tolist() for k, v in own.items()} for side, own in each.items()} for each in vectors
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


def _examples(graph: Standalone, game: Game | None) -> list[Feed]:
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
        if game:
            feed["observation"] = game.observations.copy()
            game.step(random_player(game)(game))
        feeds.append(feed | ({STATE: np.zeros_like(feed[STATE])} if STATE in feed else {}))
    return feeds


def _traced(graph: Standalone, example: Feed) -> bytes:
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


def _own_actions(player: Any, space_map: SpaceMap, feed: Feed) -> list[Any]:
    paths = [path for path, _ in space_map.inputs]
    observations = [_nested(dict(zip(paths, row, strict=False))) for row in zip(*feed.values(), strict=True)]
    batch = Batch(np.arange(_ROWS), np.full(_ROWS, None), observations, np.zeros(_ROWS), None)
    return list(
        player.play(batch, [*feed.get(MASK, [None] * _ROWS)])
        if isinstance(player, Mapped)
        else player.act(batch)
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
