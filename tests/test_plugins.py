"""Other people's tasks, installed from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import PROGRAM, ROOT, command, install, python, results_of, serving

import rllib_envs
from rllib_envs import EnvSpec, InputError, Task
from rllib_envs.experiments.cli.scaffold import Names, write_package


@pytest.fixture(scope="module")
def auction(tmp_path_factory):
    """What a command needs in order to see the example plug-in."""
    folder = tmp_path_factory.mktemp("auction")
    return install(shutil.copytree(ROOT / "examples/auction", folder / "source"), folder / "site")


@pytest.fixture(scope="module")
def run(auction, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "auction"
    remote = ["--set", "env_runners.num_env_runners=1", "--set", "transcripts=true"]
    done = command("train", "auction", "--steps", 40_000, "--out", folder, *remote, **auction)
    assert (done.returncode, done.stderr) == (0, "")
    return folder, done.stdout


@pytest.mark.slow
def test_it_is_listed_and_has_its_own_command(auction):
    listed = command("list", **auction).stdout
    assert all(word in listed for word in ("Auction-v0", "AuctionText-v0", "myerson", "by self-play"))
    assert command("revenue", "--reserve", 50, **auction).stdout == "$41.67\n"


@pytest.mark.slow
def test_it_passes_the_checks_however_it_is_imported(auction):
    python("from rllib_envs.testing import check_task; check_task('auction')", **auction)
    code = "import auction.task, gymnasium as gym; print(gym.make('AuctionText-v0').reset(seed=0)[0])"
    assert "The item is worth" in python(code, **auction)


@pytest.mark.slow
def test_three_agents_train_on_a_remote_runner_and_meet_their_own_baselines(run):
    folder, output = run
    assert all(word in output for word in ("seller's revenue $", "myerson", "no_reserve"))
    assert "stock RLlib" not in output + (folder / "ray.log").read_text()
    last = results_of(folder / "seed-0")[-1]
    assert last["fault_tolerance"]["num_healthy_workers"] == 1
    assert last["score"] == last["evaluation"]["env_runners"]["auction"]["revenue_mean"]
    assert {"seller", "bidder"} <= last["learners"].keys()
    summary = json.loads((folder / "evaluation.json").read_text())
    for name, theory in {"myerson": 500 / 12, "no_reserve": 100 / 3}.items():
        low, high = summary["baselines"][name]["intervals"]["revenue_mean"]
        assert low < theory < high
    assert summary["trials"][0]["differences"]["random"]["interval"][0] > 0
    cell = json.loads((folder / "cross_play.json").read_text())["cells"]["myerson"]["myerson"]
    assert cell["revenue"]["interval"][0] < 500 / 12 < cell["revenue"]["interval"][1]


@pytest.mark.slow
def test_a_trained_seller_meets_scripted_bidders(run, auction):
    arguments = ("Auction-v0", "--policy", run[0], "--opponent", "myerson", "--json")
    metrics = json.loads(command("eval", *arguments, **auction).stdout)["trials"][0]["metrics"]
    share = metrics["reserve_mean"] / 100
    assert metrics["revenue_mean"] == pytest.approx(100 * (1 / 3 + share**2 - 4 * share**3 / 3), abs=0.7)


@pytest.mark.slow
def test_the_report_opens_once_the_package_is_gone(run, tmp_path):
    assert "Auction-v0" not in command("list").stdout
    done = command("report", run[0], "--out", tmp_path / "report.html")
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "report.html").read_text()
    assert "Revenue against the reserve" in page and "seller's revenue" in page
    done = command("eval", run[0])
    assert done.returncode == 2 and "Auction-v0" in done.stderr and "install its plug-in" in done.stderr


@pytest.mark.slow
def test_its_text_env_is_evaluated_charted_and_played(auction, tmp_path):
    (tmp_path / "mine.py").write_text("def bid(turns): return ['I will send {\"bid\": 50}'] * len(turns)")
    log = tmp_path / "bids.jsonl"
    arguments = ("AuctionText-v0", "--policy", "mine:bid", "--episodes", 400, "--transcripts", log, "--json")
    summary = json.loads(command("eval", *arguments, cwd=tmp_path, **auction).stdout)
    (trial,) = summary["trials"]
    assert trial["usage"]["invalid_reply_rate"] == 0 and trial["differences"]["truthful"]["interval"][1] < 0
    assert command("report", log, cwd=tmp_path, **auction).returncode == 0
    assert "Auctions won" in (tmp_path / "report.html").read_text()
    assert command("report", log, cwd=tmp_path).returncode == 0
    played = command("play", "AuctionText-v0", input='{"bid": 100}\n', **auction)
    assert "You won, at $" in played.stdout


SAMPLE = """
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from rllib_envs.experiments import local_ray, text_config

with local_ray(num_cpus=2):
    config = text_config("AuctionText-v0", lambda turns: ['{"bid": 100}'] * len(turns))
    runners = EnvRunnerGroup(config=config.env_runners(num_env_runners=1))
    (episodes,) = runners.foreach_env_runner(lambda r: r.sample(num_episodes=3), local_env_runner=False)
    print([bool(episode.get_infos(-1)["outcome"]["won"]) for episode in episodes])
"""


@pytest.mark.slow
def test_its_text_env_is_served_and_runs_on_a_remote_runner(auction):
    with serving(PROGRAM, "serve", "AuctionText-v0", "--port", 0, **auction) as url:
        env = rllib_envs.make("OpenEnv-v0", url=url, action_space="json", observation_space="json")
        assert "The item is worth" in env.reset(seed=3)[0]
        observation, _, terminated, _, _ = env.step('{"text": "{\\"bid\\": 100}"}')
        env.close()
    assert terminated and "You won" in observation
    assert python(SAMPLE, **auction).endswith("[True, True, True]\n")


@pytest.mark.slow
def test_a_new_package_installs_is_clean_and_passes_its_own_tests(tmp_path):
    assert command("new", "house-sale", "--out", tmp_path / "mine").returncode == 0
    options = install(tmp_path / "mine", tmp_path / "site")
    options["env"]["MYPYPATH"] = str(ROOT)
    for check in (
        "ruff check house_sale tests",
        "ruff format --check house_sale tests",
        "mypy --strict --follow-imports=silent house_sale",
        "pytest tests",
    ):
        done = subprocess.run(
            [sys.executable, "-m", *check.split()],
            cwd=tmp_path / "mine",
            capture_output=True,
            text=True,
            **options,
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert "4 passed" in done.stdout and "HouseSale-v0" in command("list", **options).stdout


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("../up", "letters, digits and hyphens"),
        ("2fast", "letters, digits and hyphens"),
        ("class", "keyword"),
        ("random", "installed module"),
        ("negotiation", "installed task"),
        ("cart-pole", "installed task, preset or env"),
    ],
)
def test_a_name_that_would_not_work_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        Names.of(name)


def test_a_new_package_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="nothing is overwritten"):
        write_package(Names.of("auction"), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def declared(folder, **sources):
    """Installs a module for each source by hand, which is quicker than pip."""
    (info := folder / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[rllib_envs.tasks]\n" + "".join(f"{n} = {n}:TASK\n" for n in sources)
    )
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(f"from rllib_envs import EnvSpec, Task\n{source}")
    return {"env": os.environ | {"PYTHONPATH": str(folder)}}


def task_source(name, env_id):
    return f"TASK = Task(name={name!r}, envs=[EnvSpec(id={env_id!r}, env='absent:Env')])"


def test_broken_and_duplicate_plug_ins_are_named_and_spoil_no_other(tmp_path):
    options = declared(
        tmp_path,
        broken="import absent_library",
        wrong="TASK = 3",
        ours=task_source("ours", "Negotiation-v0"),
        gyms=task_source("gyms", "CartPole-v1"),
        first=task_source("first", "Twin-v0"),
        second=task_source("second", "Twin-v0"),
        sound=task_source("sound", "Sound-v0"),
    )
    code = """
import rllib_envs
print(rllib_envs.ENV_IDS[-2:], type(rllib_envs.registry.spec_of("Negotiation-v0").game).__name__)
for name in ("Twin-v0", "Sound-v0"):
    try:
        rllib_envs.make(name)
    except rllib_envs.InputError as error:
        print(error)"""
    ids, twin, sound = python(code, **options).splitlines()
    assert ids == "('OpenEnv-v0', 'Sound-v0') str"
    assert "cannot load Sound-v0's env, 'absent:Env': No module named 'absent'" in sound
    for cause in (
        "broken:TASK is left out: cannot load 'broken:TASK': No module named 'absent_library'",
        "wrong:TASK is left out: it is a int",
        "ours:TASK is left out: its id Negotiation-v0 is a duplicate",
        "its id CartPole-v1 is a duplicate of one in Gymnasium's registry",
        "first:TASK is left out: its id Twin-v0 is a duplicate of one in second:TASK",
    ):
        assert cause in twin


@pytest.mark.parametrize(
    ("envs", "cause"),
    [
        ([{"id": "mine", "env": "a:B"}], "Name-v0"),
        ([{"id": "Mine-v0"}], "either a game or an env"),
        ([{"id": "Mine-v0", "env": "a:B"}] * 2, "duplicate id"),
        ([{"id": "Mine-v0", "game": "a:B", "multi_agent": True}], "needs roles"),
        ([{"id": "Mine-v0", "env": "a:B", "metrics": ["score"]}], "one Metric or more"),
    ],
)
def test_a_task_that_is_declared_wrongly_is_refused(envs, cause):
    with pytest.raises(InputError, match=cause):
        Task(name="mine", envs=[EnvSpec(**fields) for fields in envs])
