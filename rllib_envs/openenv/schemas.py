"""Spaces from JSON Schemas. A bound is never guessed: a field that lacks one is named, with its override."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rllib_envs.openenv.encodings import Choice, Codec, Fields, Items, Nullable, Numbers, Padded, Words
from rllib_envs.utils.errors import InputError, refuse_unknown, unknown

OMIT = "omit"
MAX_CHOICES = 10_000
MAX_NUMBERS = 1_000_000
_MAX_ONE_HOT = 64  # an observed integer with more values is a number
_MAX_DEPTH = 20
_PROTOCOL_FIELDS = ("done", "reward", "metadata")
_KEYWORDS = ("minimum", "maximum", "enum", "const", "shape", "maxItems", "maxLength", "type")

Schema = dict[str, Any]


def _as_keywords(path: str, override: object) -> Schema:
    if isinstance(override, spaces.Discrete):
        start = int(override.start)
        return {"type": "integer", "minimum": start, "maximum": start + int(override.n) - 1}
    if isinstance(override, spaces.Box | spaces.MultiDiscrete):
        is_box = isinstance(override, spaces.Box)
        low, high = (
            (override.low, override.high) if isinstance(override, spaces.Box) else (0, override.nvec - 1)
        )
        bounds = {"minimum": np.min(low).item(), "maximum": np.max(high).item()}
        return bounds | {"shape": list(override.shape)} | ({} if is_box else {"type": "integer"})
    if isinstance(override, list):
        return {"enum": override}
    if not isinstance(override, Mapping):
        raise InputError(f'the override of {path} must be "{OMIT}", a list of values, a table or a space')
    spelt = {keyword.lower(): keyword for keyword in _KEYWORDS}
    keywords = {
        spelt.get(str(key).lower().replace("_", ""), str(key)): value for key, value in override.items()
    }
    refuse_unknown(f"keyword for {path}", keywords, _KEYWORDS)
    return keywords


def _dotted(overrides: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """TOML and `--set` turn a dotted name into nested tables."""
    flat: dict[str, object] = {}
    for name, value in overrides.items():
        if (
            isinstance(value, Mapping)
            and value
            and "const" not in value
            and all(isinstance(inner, Mapping | spaces.Space) or inner == OMIT for inner in value.values())
        ):
            flat |= _dotted(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


class Derivation:
    """The codec for an action or an observation. `left_out` names what has no place in its space."""

    def __init__(
        self,
        schema: Schema,
        given: Mapping[str, object] | spaces.Space[object],
        is_action: bool,
        keeps_text: bool,
    ) -> None:
        self._root, self._is_action, self._keeps_text = schema, is_action, keeps_text
        self._argument = "action_space" if is_action else "observation_space"
        self._needs: dict[str, str] = {}
        self.left_out: list[str] = []
        self._paths: set[str] = set()
        top = self._resolved(schema)
        fields = {name: f for name, f in top.get("properties", {}).items() if name not in _PROTOCOL_FIELDS}
        if not isinstance(given, Mapping):
            if len(fields) != 1:
                raise InputError(f"{self._argument} must name its fields, among: {', '.join(fields)}")
            given = dict.fromkeys(fields, given)
        self._overrides = _dotted(given)
        if extras := [
            path.removeprefix("metadata.") for path in self._overrides if path.startswith("metadata.")
        ]:
            fields["metadata"] = {"type": "object", "properties": {name: {} for name in extras}}
        try:
            self._codec = self._fields(top | {"properties": fields}, "", 0)
        except (TypeError, ValueError, AttributeError, AssertionError, LookupError) as error:
            raise InputError(f"{self._argument}: the schema and its overrides do not fit: {error}") from None
        for path in self._overrides.keys() - self._paths:
            raise unknown(f"{self._argument} field", path, self._paths)

    @property
    def problem(self) -> str | None:
        if self._needs:
            wanted = ", ".join(f"{json.dumps(path)}: {need}" for path, need in self._needs.items())
            return f"{self._argument}={{{wanted}}}"
        return None if self._codec else f'{self._argument}="json"'

    @property
    def codec(self) -> Codec:
        assert self._codec is not None
        return self._codec

    def _resolved(self, schema: object) -> Schema:
        schema = schema if isinstance(schema, dict) else {}
        if len(schema.get("allOf", ())) == 1:
            schema = schema["allOf"][0] | {key: value for key, value in schema.items() if key != "allOf"}
        if "$ref" not in schema:
            return dict(schema)
        target = self._root
        for part in schema["$ref"].split("/")[1:]:
            target = target.get(part, {})
        return target | {key: value for key, value in schema.items() if key != "$ref"}

    def _without_null(self, schema: Schema) -> tuple[Schema, bool]:
        schema = self._resolved(schema)
        kinds = schema.get("type")
        options = [{"type": kind} for kind in kinds] if isinstance(kinds, list) else None
        options = [
            self._resolved(each) for each in options or schema.get("anyOf") or schema.get("oneOf") or ()
        ]
        if not options:
            return schema, False
        real = [each for each in options if each.get("type") != "null"]
        rest = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf", "type")}
        if len(real) > 1 and all(each.keys() & {"const", "enum"} for each in real):
            merged: Schema = {
                "enum": [value for each in real for value in each.get("enum", [each.get("const")])]
            }
        elif len(real) > 1:
            numeric = all(each.get("type") in ("integer", "number", "boolean") for each in real)
            merged = {"type": "number"} if numeric and not self._is_action else {}
        else:
            merged = real[0] if real else {"const": None}
        return merged | rest, len(real) < len(options)

    def _fields(self, schema: Schema, prefix: str, depth: int) -> Codec | None:
        fields, constants = {}, {}
        for name, declared in schema["properties"].items():
            self._paths.add(path := prefix + name)
            override = self._overrides.get(path, {})
            if isinstance(override, str) and override.lower() == OMIT:
                continue
            field, nullable = self._without_null(declared)
            keywords = _as_keywords(path, override)
            if keywords.keys() & {"minimum", "maximum"}:
                field.pop("enum", None)
            if "const" in (field := field | keywords) and (not nullable or "const" in keywords):
                constants[name] = field["const"]
            elif codec := self._value(field, path, name in schema.get("required", ()), depth):
                fields[name] = Nullable(codec) if nullable and "enum" not in keywords else codec
        return Fields(fields, constants) if fields else None

    def _value(self, schema: Schema, path: str, required: bool, depth: int) -> Codec | None:
        kind = schema.get("type")
        if depth > _MAX_DEPTH or len(self._paths) > MAX_CHOICES:
            raise ValueError(f"{path} nests too deep or refers to itself; omit it")
        if "enum" in schema or "const" in schema or kind == "boolean":
            return Choice(list(schema.get("enum", [schema["const"]] if "const" in schema else [False, True])))
        if "shape" in schema and kind in ("integer", "number") and math.prod(schema["shape"]) == 1:
            del schema["shape"]  # a Box of one number stands for the number
        if kind == "array" or schema.keys() & {"shape", "maxItems"}:
            return self._array(schema, path, required, depth)
        if kind in ("integer", "number"):
            return self._number(schema, path)
        if schema.get("properties"):
            return self._fields(schema, f"{path}.", depth + 1)
        if kind == "string" and "maxLength" in schema and self._keeps_text:
            return Words(schema["maxLength"])
        if self._is_action and required:
            self._needs[path] = '{"enum": [VALUE, ...]}'
        else:
            self.left_out.append(path)
        return None

    def _number(self, schema: Schema, path: str) -> Codec | None:
        low, high = _bounds(schema)
        most = MAX_CHOICES if self._is_action else _MAX_ONE_HOT
        if schema["type"] == "integer" and high - low < most:
            return Choice(range(int(low), int(high) + 1))
        if schema["type"] == "integer" and self._is_action:
            if math.isfinite(high - low):
                raise ValueError(f"{path} has too many values; narrow it to at most {MAX_CHOICES:,}")
            self._needs[path] = '{"minimum": LOW, "maximum": HIGH}'
            return None
        return Numbers(low, high, ())

    def _array(self, schema: Schema, path: str, required: bool, depth: int) -> Codec | None:
        if parts := schema.get("prefixItems"):
            bounds = {key: schema[key] for key in ("minimum", "maximum") if key in schema}
            items = [
                self._value(self._without_null(part)[0] | bounds, path, required, depth + 1) for part in parts
            ]
            return Items([item for item in items if item]) if all(items) else None
        sizes, item = list[int | None](), schema
        while item.get("type") == "array" and "prefixItems" not in item and len(sizes) <= _MAX_DEPTH:
            sizes.append(item.get("maxItems") if item.get("minItems") == item.get("maxItems") else None)
            item = self._without_null(item.get("items", {}))[0]
        if "shape" in schema and not item.keys() & {"type", "enum", "const"}:
            item["type"] = "number"  # a field of any type, which the override says is an array
        item = {k: v for k, v in item.items() if k not in ("shape", "maxItems")}
        item |= {key: schema[key] for key in ("minimum", "maximum", "enum") if key in schema}
        is_numeric = item.get("type") in ("integer", "number", "boolean")
        is_amount = is_numeric and "enum" not in item and item["type"] == "number"
        shape: list[Any] = schema.get("shape") or sizes or [None]
        padded = shape[0] is None and "maxItems" in schema and is_numeric and not self._is_action
        shape = [schema["maxItems"], *shape[1:]] if padded else shape
        if None in shape:
            if (
                not is_numeric
                and not item.keys() & {"enum", "properties"}
                and not (self._is_action and required)
            ):
                self.left_out.append(path)
                return None
            other = "" if self._is_action or len(shape) > 1 or not is_numeric else ' or {"maxItems": N}'
            self._needs[path] = f'{{"shape": [{", ".join("N" * len(shape))}]}}{other}'
            return None
        if not 0 < math.prod(shape) <= (MAX_NUMBERS if is_numeric and not self._is_action else MAX_CHOICES):
            raise ValueError(f"{path} has no items, or too many")
        if is_amount or (is_numeric and not self._is_action):
            low, high = _bounds(item)
            numbers = Numbers(
                min(low, 0) if padded else low, max(high, 0) if padded else high, tuple(shape), padded
            )
            return Padded(numbers, shape[0]) if padded else numbers
        codec = self._value(item, path, required, depth + 1)
        for size in reversed(shape):
            codec = codec and Items([codec] * size)
        return codec


def _bounds(schema: Schema) -> tuple[float, float]:
    low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    whole = schema.get("type") == "integer"
    if (above := schema.get("exclusiveMinimum")) is not None:
        low = max(low, math.floor(above) + 1 if whole else math.nextafter(above, math.inf))
    if (below := schema.get("exclusiveMaximum")) is not None:
        high = min(high, math.ceil(below) - 1 if whole else math.nextafter(below, -math.inf))
    if low > high:
        raise ValueError(f"the minimum {low} is above the maximum {high}")
    return (float(np.ceil(low)), float(np.floor(high))) if whole else (low, high)
