import re

from support import ROOT

TASKS = ("negotiation", "compression", "webshop", "replay")


def imports_under(folder):
    sources = [path.read_text() for path in (ROOT / folder).rglob("*.py")]
    assert sources
    return {
        name for source in sources for name in re.findall(r"^from rllib_envs\.(\w+)", source, re.MULTILINE)
    }


def test_imports_run_one_way():
    assert "experiments" not in imports_under("callbacks")
    assert not imports_under("rllib_envs/rllib") & {"experiments", "callbacks"}
    for task in TASKS:
        assert not imports_under(f"rllib_envs/{task}") & {"experiments", "callbacks", "rllib", *TASKS} - {
            task
        }
