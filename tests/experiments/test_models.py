"""Language-model policies: the standard clients, against a loopback endpoint and a real model."""

import http.server
import json
import os
import threading

import pytest
from support import command, missing, wait_for

from rllib_envs import InputError
from rllib_envs.experiments import EvaluationFailed, baseline

KEY = "sk-not-a-real-key-1234"
ENV, MODEL = "NegotiationText-v0", "HuggingFaceTB/SmolLM2-135M-Instruct"


class Completions(http.server.BaseHTTPRequestHandler):
    """Does what the server's `troubles` say, one to a call, and after that what the model's name says."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server = self.server
        with server.lock:
            trouble = server.troubles.pop(0) if server.troubles else None
            server.calls.append(request)
        if server.together:
            server.together.wait(30)
        if trouble == "silent":
            self.rfile.read()  # until the client gives up
            return
        text = json.dumps({"move_type": request["model"], "message": self.headers["Authorization"]})
        answer = {"choices": [{"message": {"content": "" if trouble == "empty" else text}}]}
        answer |= {"usage": {"prompt_tokens": 100, "completion_tokens": 7}}
        if isinstance(trouble, int):
            answer = {"error": {"message": f"no luck for {self.headers['Authorization']}"}}
        body = json.dumps({} if trouble == "odd" else answer).encode()
        self.send_response(trouble if isinstance(trouble, int) else 200)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Retry-After-Ms": 1,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    # With the default of 5, the rest of a batch's connections are dropped and try again a second later.
    request_queue_size = 128


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Server(("127.0.0.1", 0), Completions) as server:
        server.troubles, server.calls, server.lock, server.together = [], [], threading.Lock(), None
        server.handle_error = lambda *_: None  # a client that timed out has left
        server.model = lambda name: f"openai:{name}@http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_troubles_that_pass_change_no_score(endpoint):
    endpoint.troubles = [429, "empty", 503, "odd"]
    summary = baseline(ENV, endpoint.model("accept"), episodes=6)
    (trial,) = summary["trials"]
    assert trial["metrics"]["grade_mean"] == summary["baselines"]["accept"]["metrics"]["grade_mean"] > 0
    assert (summary["unscored_episodes"], trial["usage"]["failed_calls"]) == (0, {})
    assert trial["usage"]["completion_tokens"] == 7 * (trial["usage"]["replies"] + 1)  # and the empty one


@pytest.mark.slow
def test_a_time_out_is_tried_again_and_then_fails_the_call(endpoint):
    """Apart from other troubles, so that no answer has to beat a clock."""
    endpoint.troubles = ["silent"] * 2
    with pytest.raises(EvaluationFailed, match="time-out"):
        baseline(ENV, endpoint.model("accept"), episodes=1, timeout=0.2, retries=1)
    wait_for(lambda: len(endpoint.calls) == 2)


def test_calls_overlap(endpoint):
    endpoint.together = threading.Barrier(4)
    assert (
        baseline(ENV, endpoint.model("haggle"), episodes=4, retries=0)["trials"][0]["usage"][
            "invalid_reply_rate"
        ]
        == 1
    )


@pytest.mark.slow
def test_failed_calls_stand_apart_and_a_second_run_plays_only_those(endpoint, tmp_path):
    endpoint.troubles, log = [429, 502, "empty", 500], tmp_path / "talks.jsonl"
    arguments = "eval", ENV, "--policy", endpoint.model("reject"), "--episodes", 10, "--transcripts", log
    done = command(*arguments, "--retries", 0, "--json")
    summary = json.loads(done.stdout)
    (trial,) = summary["trials"]
    assert (done.returncode, summary["unscored_episodes"], trial["metrics"]["episodes"]) == (1, 4, 6)
    assert [cause[:8] for cause in sorted(trial["usage"]["failed_calls"])] == [
        "HTTP 429",
        "HTTP 500",
        "HTTP 502",
        "empty re",
    ]
    assert trial["usage"]["invalid_reply_rate"] == 0 and "4 episodes are left out" in done.stderr
    assert KEY not in done.stdout + done.stderr + log.read_text()

    with log.open("a") as file:
        file.write('{"version": 1, "episo')  # as a kill leaves it
    endpoint.calls.clear()
    continued = baseline(ENV, endpoint.model("reject"), episodes=10, transcripts=log)
    assert len(endpoint.calls) == 0.4 * continued["trials"][0]["usage"]["replies"]
    assert json.dumps(continued) == json.dumps(baseline(ENV, endpoint.model("reject"), episodes=10))
    with pytest.raises(InputError, match="other than this evaluation"):
        baseline(ENV, endpoint.model("accept"), transcripts=log)
    assert sorted(json.loads(line)["episode"] for line in log.read_text().splitlines()) == list(range(10))


def test_a_refusal_or_an_outage_ends_quickly_and_keeps_the_key(endpoint):
    endpoint.troubles = [401]
    with pytest.raises(InputError, match=r"no luck for Bearer \[key\]"):
        baseline(ENV, endpoint.model("accept"), episodes=1)
    endpoint.troubles = [500] * 1000
    with pytest.raises(EvaluationFailed, match="HTTP 500"):
        baseline(ENV, endpoint.model("accept"), episodes=1000, retries=0, batch=4)
    assert len(endpoint.calls) < 40
    for name, cause in [
        ("openai:small", "name the endpoint"),
        ("openai:a@http://me:pw@127.0.0.1/v1", "put its key"),
    ]:
        with pytest.raises(InputError, match=cause):
            baseline(ENV, name)


@pytest.mark.slow
def test_two_models_face_each_other(endpoint):
    baseline(
        "NegotiationDuelText-v0", endpoint.model("reject"), supplier=endpoint.model("accept"), episodes=2
    )
    seen = {(call["model"], call["messages"][0]["content"][:17]) for call in endpoint.calls}
    assert seen == {("reject", "You are the buyer"), ("accept", "You are the suppl")}


@pytest.mark.slow
def test_a_local_model_gives_the_same_replies_alone_or_in_a_batch(tmp_path, monkeypatch):
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(MODEL, "model.safetensors")
    if not isinstance(found, str):
        missing(f"run: hf download {MODEL}")
    replies = []
    for batch, temperature in ((1, 0), (2, 0), (1, 2), (2, 2)):
        log = tmp_path / f"{batch}-{temperature}.jsonl"
        options = {
            "overrides": {"env_config.max_steps": 1},
            "max_tokens": 5,
            "transcripts": log,
            "batch": batch,
            "temperature": temperature,
        }
        usage = baseline("WebShopText-v0", f"hf:{os.path.dirname(found)}", episodes=2, **options)["trials"][
            0
        ]["usage"]
        replies.append([json.loads(line)["steps"][0]["reply"] for line in log.read_text().splitlines()])
        assert (usage["completion_tokens"], usage["prompt_tokens"] > 200) == (10, True)
    assert replies[0] == replies[1] != replies[2] == replies[3] and all(replies[0])
    with pytest.raises(InputError, match="cannot load the model"):
        baseline(ENV, f"hf:{tmp_path}")
