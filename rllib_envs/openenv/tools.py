"""Environments whose actions are calls of MCP tools."""

import json
from collections.abc import Mapping

from rllib_envs.openenv.schemas import Schema
from rllib_envs.openenv.sessions import Reply
from rllib_envs.text.replies import json_object
from rllib_envs.utils.errors import InputError

LIST_TOOLS = {"type": "list_tools"}
FORM = {"tool_name": "<name>", "arguments": {"<argument>": "<value>"}}


def takes_tool_calls(action_schema: Schema) -> bool:
    return bool(action_schema.get("properties", {}).get("type", {}).get("const") == "call_tool")


def listing(reply: Reply) -> str:
    """A line of JSON for each tool, so that a description cannot pass for the prompt's own words."""
    tools = reply.observation.get("tools")
    if not isinstance(tools, list) or "error" in reply.metadata:
        raise InputError(
            f"the environment did not list its tools: {reply.metadata.get('error', 'it gave none')}"
        )
    return "\n".join(["Tools:", *(json.dumps(tool, ensure_ascii=False) for tool in tools)])


def as_call(action: dict[str, object]) -> dict[str, object]:
    """Models are trained to give a tool's `name`, and its arguments as text."""
    call = {"tool_name" if key == "name" else key: value for key, value in action.items()}
    if isinstance(call.get("arguments"), str):
        call["arguments"] = json_object(call["arguments"], {})
    return call


def error_in(fields: Mapping[str, object]) -> str | None:
    """Why a call failed: before it reached the tool, or by the tool's own account."""
    error, result = fields.get("error"), fields.get("result")
    if error:
        return str(error.get("message", error) if isinstance(error, Mapping) else error)
    if isinstance(result, Mapping) and (result.get("is_error") or result.get("isError")):
        return json.dumps(result.get("content"), ensure_ascii=False)
    return None
