"""`vf-eval` against a model server of our own, on loopback."""

import contextlib
import http.server
import json
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from episodes import ENVS, metrics_of, played, snippet


@contextlib.contextmanager
def model(replies):
    """Streams chat completions. `replies` has the reply to each list of the user's messages."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = replies(tuple(each["content"] for each in request["messages"] if each["role"] == "user"))
            choice = {"index": 0, "finish_reason": "stop", "delta": {"role": "assistant", "content": reply}}
            chunk = {
                "id": "0",
                "object": "chat.completion.chunk",
                "created": 0,
                "model": "m",
                "choices": [choice],
            }
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def traces(words, replies, folder):
    with model(replies) as url:
        program = Path(sys.executable).with_name(words[0])
        more = ["--client.base-url", url, "--no-rich", "--output-dir", folder]
        done = subprocess.run(
            [program, *words[1:], *more], capture_output=True, text=True, cwd=folder, timeout=600
        )
    assert done.returncode == 0, done.stderr[-3000:]
    (file,) = folder.rglob("traces.jsonl")
    episodes = [json.loads(line) for line in file.read_text().splitlines()]
    assert all(episode["ok"] for episode in episodes), done.stderr[-3000:]
    return {episode["task"]["data"]["idx"]: episode["traces"][0] for episode in episodes}


@pytest.mark.parametrize("env_id", ENVS)
def test_episodes_equal_the_envs_own(env_id, tmp_path):
    for seed in range(2):  # one at a time, since two seeds may begin with the same text
        (turns, outcome), folder = played(env_id, seed), tmp_path / str(seed)
        replies = {tuple(turn[0] for turn in turns[: n + 1]): turns[n][1] for n in range(len(turns))}
        words = ["vf-eval", "rllib-envs", "--env.taskset.env-id", env_id, "--no-push", "--model", "m"]
        folder.mkdir()
        trace = traces([*words, "--select.include.idx", f"{seed}:{seed + 1}"], replies.get, folder)[seed]
        assert trace["rewards"] == {"episode_return": {"score": sum(turn[2] for turn in turns), "weight": 1}}
        assert trace["metrics"] == metrics_of(outcome)


def test_the_manuals_command_runs(tmp_path):
    words = shlex.split(snippet("verifiers and prime-rl").replace("\\\n", ""))
    found = traces([*words, "--env.player.max-turns", "2"], lambda _: "No.", tmp_path)
    assert [trace["metrics"] for trace in found.values()] == [{"finished": 0}] * 4
