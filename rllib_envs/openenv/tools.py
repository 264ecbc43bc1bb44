"""Environments whose actions are calls of MCP tools."""

import json
from collections.abc import Mapping
from typing import Any

from rllib_envs.text.replies import json_object

LIST_TOOLS = {"type": "list_tools"}
FORM = {"tool_name": "<name>", "arguments": {"<argument>": "<value>"}}


def takes_tool_calls(action_schema: Mapping[str, Any]) -> bool:
    return bool(action_schema.get("properties", {}).get("type", {}).get("const") == "call_tool")


def listing(tools: list[Mapping[str, Any]]) -> str:
    """A line of JSON for each, so that a description cannot pass for the prompt's own words."""
    return "\n".join(["Tools:", *(json.dumps(tool, ensure_ascii=False) for tool in tools)])


def as_call(action: dict[str, Any]) -> dict[str, Any]:
    """Models are trained to give a tool's `name`, and its arguments as text."""
    call = {"tool_name" if key == "name" else key: value for key, value in action.items()}
    if isinstance(call.get("arguments"), str):
        call["arguments"] = json_object(call["arguments"], {})
    return call


def error_in(fields: Mapping[str, Any]) -> str | None:
    """Why a call failed: before it reached the tool, or by the tool's own account."""
    error, result = fields.get("error"), fields.get("result")
    if error:
        return str(error.get("message", error) if isinstance(error, Mapping) else error)
    if isinstance(result, Mapping) and (result.get("is_error") or result.get("isError")):
        return json.dumps(result.get("content"), ensure_ascii=False)
    return None
