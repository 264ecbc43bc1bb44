import pytest
from support import ROOT, SCENARIO

from rllib_envs import InputError, make
from rllib_envs.tasks.negotiation.scenario import load_scenario

TEXT = (ROOT / "rllib_envs/tasks/negotiation/scenarios/multi_issue.toml").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("budget", "Budget").encode(),
    ],
    ids=["plain", "windows", "capitals"],
)
def test_a_file_is_the_same_however_it_is_saved(tmp_path, saved):
    (tmp_path / "mine.TOML").write_bytes(saved)
    assert load_scenario(tmp_path / "mine.TOML") == load_scenario("multi_issue")


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("multi_isue", "did you mean 'multi_issue'"),
        ("missing.toml", "missing.toml: No such file"),
        (7, "expected a task's name"),
        (SCENARIO | {"budgett": 1}, "did you mean 'budget'"),
        (SCENARIO | {"budget": 940}, "no deal is possible"),
        (SCENARIO | {"budget": 960, "generosity": 0.01}, "no deal is possible"),
        (SCENARIO | {"budget": 2000}, "target < budget <= worst"),
        (SCENARIO | {"floor": [1100, 950]}, r"floor: write a range as \[low, high\]"),
        (SCENARIO | {"tick": 0.001}, "limit of 1000 ticks"),
        (SCENARIO | {"rounds": 10**9}, "rounds"),
        (SCENARIO | {"generosity": float("nan")}, "generosity"),
        ({"rounds": 4}, "target: Field required"),
    ],
)
def test_a_bad_task_names_its_cause(task, cause):
    with pytest.raises(InputError, match=cause):
        make("Negotiation-v0", task=task)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"rounds = = 1", "not valid TOML"), (TEXT.encode("utf-16"), "not UTF-8")]
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"mine.toml is {cause}"):
        make("Negotiation-v0", task=tmp_path / "mine.toml")


def test_a_scenario_too_large_for_shared_spaces_is_refused():
    with pytest.raises(InputError, match="shared_spaces holds 36 prices"):
        make("Negotiation-v0", task=SCENARIO, shared_spaces=True)
