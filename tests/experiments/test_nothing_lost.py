"""Nothing that is stored is lost or mixed, whatever else lands beside it or runs beside it."""

import dataclasses
import http.server
import json
import os
import random
import shutil
import subprocess
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PROGRAM, STORED, private_mounts, results_of, wait_for

from rllib_envs import InputError, make
from rllib_envs.experiments import (
    baseline,
    best_checkpoint,
    evaluate,
    fingerprints,
    load_policy,
    record,
    report,
    resume,
    train,
)
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.reports.data import page_data
from rllib_envs.experiments.runs import upgrade
from rllib_envs.experiments.runs.checkpoints import iteration_of, write_manifest
from rllib_envs.experiments.runs.inputs import Fingerprints
from rllib_envs.experiments.runs.store import Run, open_run
from rllib_envs.tasks.webshop.generated import write_catalogue
from rllib_envs.utils.files import locked, to_json

STRAYS = [
    *(
        "._algorithm_state.pkl",
        ".DS_Store",
        "Thumbs.db",
        "notes.json",
        "error.log",
        "state.pkl.bak",
        "empty/",
    ),
    *(".ipynb_checkpoints/result.json", "checkpoint_notes/a.pkl", "checkpoint_000099/", "dataset/steps.csv"),
    *(
        "seed-7/result.json",
        "seed-0 copy/result.json",
        "._result.json",
        "experiment_state-z.json",
        "old/module_state.pkl",
    ),
]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add_strays(run, strays):
    folders = [run, *sorted(run.rglob("*/"))]
    for name, place in strays:
        path = folders[place % len(folders)] / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(b"\0\5\26\7 not ours\n")


def with_manifests(run):
    for checkpoint in run.glob("*/checkpoint_*"):
        write_manifest(checkpoint, iteration_of(checkpoint))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    strays=st.lists(
        st.tuples(st.sampled_from(STRAYS), st.integers(0, 3) | st.integers(0, 99)), min_size=1, max_size=12
    ),
    has_manifests=st.booleans(),
)
def test_a_stray_file_or_folder_changes_nothing(stored_run, tmp_path_factory, strays, has_manifests):
    run = shutil.copytree(stored_run, tmp_path_factory.mktemp("strays") / "run")
    if has_manifests:
        with_manifests(run)
    before = to_json([evaluate(run, episodes=20), page_data([run]), best_checkpoint(run)])
    add_strays(run, strays)
    files = contents(run)
    assert to_json([evaluate(run, episodes=20), page_data([run]), best_checkpoint(run)]) == before
    assert open_run(run).trials()[0].is_finished()  # so `resume` has nothing to train
    assert contents(run) == files


def test_resume_trains_past_strays_and_sets_a_damaged_checkpoint_aside(
    stored_run, ray_cluster, tmp_path, capsys
):
    run, generator = shutil.copytree(stored_run, tmp_path / "run"), random.Random(0)
    add_strays(run, [(name, place) for name in STRAYS for place in (0, 1, 2, generator.randrange(99))])
    resume(run)
    assert "Resuming 0 of 1" in capsys.readouterr().out

    os.truncate(run / "seed-0/checkpoint_000001/learner_group/learner/state.pkl", 100)
    files, results = contents(run), (run / "seed-0/result.json").read_bytes().splitlines()
    resume(run)
    assert "checkpoint_000001 is not whole" in capsys.readouterr().out
    assert results_of(run / "seed-0")[4]["iterations_since_restore"] == 1
    kept = {(path.name, content) for path, content in contents(run).items()}
    rewritten = {
        "result.json",
        "params.json",
        "params.pkl",
        "evaluation.json",
        "episodes.json",
        "report.html",
    }
    assert {path.name for path, content in files.items() if (path.name, content) not in kept} <= rewritten
    assert (run / "seed-0/set-aside/1/later-results.jsonl").read_bytes().splitlines() == results[4:]

    last = list(open_run(run).trials()[0].checkpoints())[-1]
    weights = last / "learner_group/learner/rl_module/default_policy/module_state.pkl"
    content = bytearray(weights.read_bytes())
    content[len(content) // 2] ^= 1  # only a manifest can tell
    weights.write_bytes(content)
    assert best_checkpoint(run) != last
    with pytest.raises(InputError, match="damaged"):
        load_policy(last)


def test_a_log_without_its_last_newline_keeps_its_last_line(stored_run, tmp_path):
    run = shutil.copytree(stored_run, tmp_path / "run")
    (log := run / "seed-0/result.json").write_bytes(log.read_bytes().rstrip())
    assert open_run(run).trials()[0].is_finished()

    lines = (STORED / "transcripts.jsonl").read_text().splitlines()
    (log := tmp_path / "talks.jsonl").write_text("\r\n\r\n".join(lines), "utf-8-sig")
    assert page_data([log])["runs"][0]["evaluation"]["episodes"] == len(lines)
    baseline("NegotiationText-v0", "accept", episodes=len(lines) + 1, transcripts=log)
    written = [line for line in log.read_text("utf-8-sig").splitlines() if line]
    assert written[:-1] == lines and json.loads(written[-1])["episode"] == len(lines)


@pytest.mark.slow
def test_a_second_writer_is_refused(tmp_path):
    out, log = tmp_path / "data", tmp_path / "talks.jsonl"
    arguments = PROGRAM, "record", "negotiation-multi", "--policy=random", "--episodes=3000", "--out", out
    writers = [
        subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in "ab"
    ]
    assert sorted(writer.wait() for writer in writers) == [0, 2]
    assert make("Replay-v0", dataset_path=out).shard.dataset.size == 3000
    (empty := tmp_path / "empty").mkdir()
    with locked(empty), locked(log):
        for write in (
            lambda: record("negotiation-multi", empty, policy="random"),
            lambda: baseline("NegotiationText-v0", "accept", transcripts=log),
        ):
            with pytest.raises(InputError, match="another process"):
                write()


def test_transcripts_of_two_evaluations_are_not_averaged(tmp_path):
    for policy in ("accept", "random"):
        baseline("NegotiationText-v0", policy, episodes=2, transcripts=tmp_path / policy)
    (tmp_path / "both").write_text((tmp_path / "accept").read_text() + (tmp_path / "random").read_text())
    with pytest.raises(InputError, match="mixes several evaluations"):
        report(tmp_path / "both", tmp_path / "out.html")


@pytest.mark.slow
def test_a_minari_recording_is_whole_or_absent(tmp_path):
    arguments = (
        PROGRAM,
        "record",
        "negotiation-multi",
        "--policy=random",
        "--format=minari",
        "--episodes=99999",
    )
    with subprocess.Popen([*arguments, "--out", out := tmp_path / "killed"]) as process:
        wait_for(lambda: any(path.stat().st_size > 10**5 for path in out.rglob("*.hdf5")))
        process.kill()
    with pytest.raises(InputError, match="is empty"):
        make("Replay-v0", dataset_path=out)
    assert record("negotiation-multi", out, policy="random", episodes=3, format="minari") == 3
    assert sorted(os.listdir(out)) == [".lock", "data"]

    script = 'mount -t tmpfs -o size=9m none "$0" && "$@" --out "$0/full"; status=$?; ls -A "$0/full"; exit $status'
    done = subprocess.run(
        [*private_mounts(), "sh", "-c", script, out, *arguments], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, ".lock\n", 1)
    assert "No space left" in done.stderr


def begun(source, overrides):
    experiment = load_experiment(source, overrides)
    return Run(STORED, experiment, experiment.declared, fingerprints.fingerprints_of(Plan(experiment)), "")


def of_the_first_release(run, fingerprint):
    record = {"version": 1, "experiment": run.experiment.model_dump(mode="json"), "fingerprint": fingerprint}
    return dataclasses.replace(run, fingerprints=Fingerprints(**upgrade.run_record(record)["fingerprints"]))


def require_same_inputs(run):
    fingerprints.require_same_inputs(run, Plan(run.experiment))


def test_a_dataset_is_known_by_its_content(tmp_path):
    rows = [f"{number // 2},{number},{number % 2},1" for number in range(8)]
    (path := tmp_path / "steps.csv").write_text("\n".join(["episode,observation,action,reward", *rows]))
    run = begun("replay-bc", {"env_config.dataset_path": path})
    require_same_inputs(of_the_first_release(run, "34c742d04e182006"))
    original = path.read_text()
    path.write_text(original.replace(",", ";"), newline="\r\n")
    require_same_inputs(run)
    path.write_text(original.replace(",0,1", ",x").replace(",1,1", ",0,1").replace(",x", ",1,1"))
    with pytest.raises(InputError, match="the data has changed"):
        require_same_inputs(run)

    folder = shutil.copytree(STORED / "dataset", tmp_path / "dataset")
    run = begun("replay-bc", {"env_config.dataset_path": folder})
    shutil.copytree(STORED / "dataset", folder / ".ipynb_checkpoints")
    (folder / ".DS_Store").write_text("x"), (folder / "README.md").write_text("Ours.")
    require_same_inputs(run), require_same_inputs(of_the_first_release(run, "12ab470601e868fb"))


def test_a_catalogue_is_known_by_its_content(tmp_path):
    write_catalogue(tmp_path, 60)
    products = tmp_path / "items_shuffle_generated.json"
    items = json.loads(products.read_text())

    def rename(name):
        products.write_text(json.dumps([items[0] | {"name": name}, *items[1:]]))

    rename("red lamp")
    run, log = begun("webshop", {"env_config.data": tmp_path}), tmp_path / "log.jsonl"
    shop = {"overrides": {"env_config.data": tmp_path}, "transcripts": log}
    baseline("WebShopText-v0", "first_result", episodes=1, **shop)
    (tmp_path / ".DS_Store").write_text("x")
    require_same_inputs(run), require_same_inputs(of_the_first_release(run, "3ff98825c73025cb"))
    rename("big sofa")
    with pytest.raises(InputError, match="the data has changed"):
        require_same_inputs(run)
    with pytest.raises(InputError, match="its data differs"):
        baseline("WebShopText-v0", "first_result", episodes=2, **shop)


def test_a_searched_scenario_and_starting_weights_are_known_by_their_content(stored_run, tmp_path):
    scenario, source = (
        shutil.copy(STORED / "laptops.toml", tmp_path),
        shutil.copytree(stored_run, tmp_path / "run"),
    )
    searching = begun("negotiation-multi", {"search.space": {"env_config.task": [scenario, "multi_issue"]}})
    starting = begun("negotiation-multi", {"start_from": source})
    require_same_inputs(searching), require_same_inputs(starting)
    (tmp_path / "laptops.toml").write_text((STORED / "laptops.toml").read_text().replace("12", "11"))
    shutil.rmtree(best_checkpoint(source))
    for run, cause in (
        (searching, r"laptops\.toml has changed"),
        (starting, "best checkpoint of .* has changed"),
    ):
        with pytest.raises(InputError, match=cause):
            require_same_inputs(run)


@pytest.mark.slow
def test_a_mistake_in_an_offline_run_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="did you mean 'gamma'"):
        train("replay-bc", tmp_path / "d", overrides={"training.gama": 1}, quiet=True)
    assert os.listdir(tmp_path) == []


class Trackers(http.server.BaseHTTPRequestHandler):
    """An MLflow server that goes down once it has named the experiment, and a W&B that refuses every key."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = 200 if "/experiments/" in self.path else 401 if "graphql" in self.path else 503
        body = json.dumps({"experiment": {"experiment_id": "1", "name": "run", "lifecycle_stage": "active"}})
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
def test_a_failing_tracker_costs_one_warning_and_not_the_run(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Trackers) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        variables = {
            "WANDB_MODE": "online",
            "WANDB_BASE_URL": url,
            "WANDB_API_KEY": "a" * 40,
            "NO_PROXY": "127.0.0.1",
        }
        settings = f"mlflow={url}", "wandb=tests", "evaluation.episodes=100", "evaluation.final_episodes=100"
        done = subprocess.run(
            [
                PROGRAM,
                "train",
                "negotiation-single",
                "--steps=20000",
                "--out",
                tmp_path / "run",
                *(f"--set={s}" for s in settings),
            ],
            env=os.environ | variables | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"},
            capture_output=True,
            text=True,
        )
        server.shutdown()
    warnings = [line.split(",")[0] for line in done.stderr.splitlines() if line.startswith("warning")]
    assert sorted(warnings) == [f"warning: logging to {name} failed" for name in ("mlflow", "wandb")], (
        done.stderr
    )
    assert done.returncode == 0 and results_of(tmp_path / "run/seed-0")[-1]["done"]
