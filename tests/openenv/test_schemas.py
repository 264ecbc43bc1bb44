import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import validate

from rllib_envs import InputError
from rllib_envs.openenv.bridge import BridgeArguments, codecs_for


def codecs(schemas, **arguments):
    return codecs_for(schemas, BridgeArguments(url="unused", **arguments))


def shared(shared_data, name):
    return json.loads((shared_data / "openenv_schemas" / f"{name}_env.json").read_text())


def test_grid_world_needs_no_override(shared_data):
    action, observation = codecs(shared(shared_data, "grid_world"))
    assert (action.space, action.decode(3)) == (spaces.Discrete(4), {"action": "RIGHT"})
    assert observation.encode({"x": 2, "y": 40, "message": "hi"}).tolist() == [2, 40]


@pytest.mark.parametrize(
    ("name", "asked", "overrides", "action_space", "size"),
    [
        (
            "connect4",
            [
                '"column": {"minimum": LOW',
                '"board": {"shape": [N, N]}',
                '"legal_actions": {"shape": [N]} or {"maxI',
            ],
            ({"column": spaces.Discrete(7)}, {"board": {"shape": [6, 7]}, "legal_actions": {"maxItems": 7}}),
            spaces.Discrete(7),
            42 + 7 + 1,
        ),
        (
            "maze",
            ['"action": {"minimum": LOW', '"current_position": {"shape": [N]}'],
            (
                spaces.Discrete(4),
                {"legal_actions": "omit", "previous_position": "omit", "current_position": {"shape": [2]}}
                | {"metadata": {"maze": {"shape": [8, 8]}}},
            ),
            spaces.Discrete(4),
            66,
        ),
        (
            "wildfire",
            ['"action": {"enum"', '"x": {"minimum": LOW', '"y": {"minimum": LOW', '"grid": {"shape": [N]}'],
            (
                {"action": ["water", "wait"], **dict.fromkeys("xy", spaces.Discrete(5, start=1))},
                {"grid": {"shape": [25]}, "wind_dir": ["N", "S"]},
            ),
            spaces.MultiDiscrete([2, 2, 5, 2, 5]),
            25 + 2 + 9,
        ),
        (
            "echo",
            ['"tool_name": {"enum"'],
            ({"tool_name": ["echo", "count"], "arguments": {"const": {"message": "hi"}}}, {}),
            spaces.Discrete(2),
            2 + 5,
        ),
    ],
)
def test_a_real_schema_names_its_overrides_and_then_gives_spaces(
    shared_data, name, asked, overrides, action_space, size
):
    schemas = shared(shared_data, name)
    with pytest.raises(InputError) as refusal:
        codecs(schemas)
    assert [part for part in asked if part not in str(refusal.value)] == []
    action, observation = codecs(schemas, action_space=overrides[0], observation_space=overrides[1])
    assert (action.space, observation.space.shape) == (action_space, (size,))
    assert observation.space.contains(observation.encode({}))  # as when a reset leaves fields out
    for _ in range(20):
        validate(action.decode(action.space.sample()), schemas["action"])
    assert codecs(schemas, action_space="json", observation_space="json") == (None, None)


def objects(fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


LEAVES = st.sampled_from(
    [
        {"type": "boolean"},
        {"enum": ["a", "b", 3]},
        {"type": "integer", "minimum": -3, "exclusiveMaximum": 2},
        {"type": "number", "exclusiveMinimum": 0, "maximum": 0.3},
        {"type": ["integer", "null"], "minimum": 5, "maximum": 9},
        {"anyOf": [{"const": "x"}, {"const": "y"}]},
    ]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: (
        st.dictionaries(st.sampled_from(["z", "B", "a"]), inner, min_size=1).map(objects)
        | inner.map(lambda item: {"type": "array", "items": item, "minItems": 2, "maxItems": 2})
        | st.lists(inner, min_size=1, max_size=3).map(lambda items: {"type": "array", "prefixItems": items})
        | inner.filter(lambda s: "anyOf" not in s and isinstance(s.get("type", ""), str)).map(
            lambda item: {"anyOf": [item, {"type": "null"}]}
        )
    ),
    max_leaves=6,
)


@pytest.mark.slow
@given(SCHEMAS, st.booleans())
def test_every_action_satisfies_its_schema_and_every_such_value_is_an_observation(field, flatten):
    schema = objects({"field": field, "kind": {"const": "move"}})
    action, observation = codecs({"action": schema, "observation": schema}, flatten=flatten)
    action.space.seed(0)
    for _ in range(5):
        value = action.decode(action.space.sample())
        validate(json.loads(json.dumps(value)), schema)
        assert observation.space.contains(observation.encode(value))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"cels": "omit"}, "did you mean 'cells'"),
        ({"cells": {"shap": [2]}}, "did you mean 'shape'"),
        ({"cells": {"shape": "big"}}, "do not fit"),
        ({"cells": {"shape": [10**5, 10**5]}}, "too many"),
        ({"cells": "omit"}, 'observation_space="json"'),
    ],
)
def test_a_wrong_override_is_named(overrides, cause):
    schemas = {
        "action": {},
        "observation": objects({"cells": {"type": "array", "items": {"type": "number"}}}),
    }
    with pytest.raises(InputError, match=cause):
        codecs(schemas, action_space="json", observation_space=overrides)


def test_a_list_is_padded_and_one_of_another_shape_is_refused():
    schemas = {
        "action": {},
        "observation": objects({"cells": {"type": "array", "items": {"type": "integer"}}}),
    }
    _, observation = codecs(schemas, action_space="json", observation_space={"cells": {"maxItems": 3}})
    np.testing.assert_array_equal(observation.encode({"cells": [7, 8]}), [2, 7, 8, 0])
    with pytest.raises(ValueError, match=r"cells: its shape is \[4\]"):
        observation.encode({"cells": [1, 2, 3, 4]})


def test_a_schema_that_refers_to_itself_is_refused():
    node = objects({"next": {"$ref": "#/$defs/Node"}, "on": {"type": "boolean"}})
    with pytest.raises(InputError, match="refers to itself"):
        codecs({"action": node | {"$defs": {"Node": node}}}, observation_space="json")
