import asyncio
import contextlib
import sys

import pytest
from support import ROOT, serving

import rllib_envs
from rllib_envs import InputError
from rllib_envs.experiments import evaluate, train

pytestmark = pytest.mark.slow

COLUMNS = {"env_class": "openenv_support:Columns", "action_space": {"column": {"minimum": 1, "maximum": 5}}}


@pytest.mark.parametrize("is_remote", [False, True])
def test_tools_are_listed_and_their_errors_are_invalid_actions(is_remote):
    with contextlib.ExitStack() as stack:
        source = {"env_class": "openenv_support:Calculator"}
        if is_remote:
            source = {
                "url": stack.enter_context(
                    serving(sys.executable, ROOT / "tests/openenv_support.py", 1, "tools")
                )
            }
        env = rllib_envs.make(
            "OpenEnv-v0", action_space="json", observation_space="json", max_steps=6, **source
        )
        stack.callback(env.close)
        assert '"name": "invert", "description": "One over the number."' in env.reset(seed=0)[0]
        for reply, shown, is_valid in [
            ('{"tool_name": "invert", "arguments": {"number": 4}}', "0.25", True),
            ('<tool_call>{"name": "invert", "arguments": "{\\"number\\": 8}"}</tool_call>', "0.125", True),
            ('{"type": "list_tools"}', '"tools": [', True),
            ('{"tool_name": "invert", "arguments": {"number": 0}}', "division by zero", False),
            ('{"tool_name": "invert", "arguments": {"numbr": 1}}', "numbr", False),
            ('{"tool_name": "square", "arguments": {}}', "square", False),
        ]:
            seen, *_, info = env.step(reply)
            assert shown in seen and ("error" not in info) == is_valid, seen
        assert info["outcome"]["invalid_actions"] == 3
        env.reset(seed=0)
        calls = [env.step('{"tool_name": "count", "arguments": {}}')[4]["observation"] for _ in range(3)]
        assert [call["result"]["data"] for call in calls] == [1, 2, 3]


def test_a_class_that_waits_also_plays_inside_an_event_loop():
    async def as_in_a_notebook():
        with rllib_envs.make("OpenEnv-v0", env_class="openenv_support:WaitingCorridor") as env:
            env.reset(seed=0)
            return env.step(0)[4]

    assert "error" not in asyncio.run(as_in_a_notebook())


def wrapped(options=None, numbered=False, **last):
    env = rllib_envs.make(
        "OpenEnv-v0",
        env_class="openenv_support:Wrapped",
        env_kwargs=last,
        observation_space={"height": {"minimum": 0, "maximum": 1}},
        action_mask="action_mask",
        action_space={"way": [0, 1]} if numbered else {},
    )
    env.reset(seed=0, options=options)
    return env


def test_gymnasiums_flags_and_a_mask_of_two_are_read_as_meant():
    assert wrapped(numbered=True).action_mask().tolist() == [0, 1]
    assert wrapped(truncated=True).step(1)[2:4] == (False, True)
    assert wrapped(truncated=True, terminated=True).step(1)[2:4] == (True, False)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"height": 7}, "height: 7 is not a finite number from 0 to 1"),
        ({"reward": float("nan")}, "nan in a reward"),
        ({"options": {"level": 3}}, "unknown reset option 'level'"),
    ],
)
def test_a_value_is_never_clipped_zeroed_or_dropped_unsaid(given, cause):
    with pytest.raises(InputError, match=cause):
        wrapped(**given).step(1)


def test_legal_actions_become_a_mask_with_no_class_named():
    env = rllib_envs.make("OpenEnv-v0", action_mask="legal_actions", **COLUMNS)
    seen, info = env.reset(seed=1)
    assert seen in env.observation_space and seen[:4].tolist() == [1, 0, 0, 0]
    assert [column for column in range(1, 6) if seen[3 + column]] == sorted(
        info["observation"]["legal_actions"]
    )
    for changes, cause in [
        ({"action_mask": "legal"}, "unknown action_mask field"),
        ({"action_mask": "legal_actions", "action_space": "json"}, "flat numeric spaces"),
    ]:
        with pytest.raises(InputError, match=cause):
            rllib_envs.make("OpenEnv-v0", **COLUMNS | changes)


def test_neither_ppo_nor_random_takes_an_illegal_action(ray_cluster, tmp_path):
    arguments = {
        f"env_config.{key}": value for key, value in (COLUMNS | {"action_mask": "legal_actions"}).items()
    }
    summary = evaluate(train("OpenEnv-v0", tmp_path / "run", steps=5000, overrides=arguments, quiet=True))
    trained, random = (row["metrics"] for row in (summary["trials"][0], summary["baselines"]["random"]))
    assert min(trained["episode_return_min"], random["episode_return_min"]) >= 0
    assert trained["episode_return_mean"] > 2.5 > random["episode_return_mean"]
