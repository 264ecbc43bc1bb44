"""Our server, through the official client."""

import asyncio
import contextlib
import json
import os
import socket
import sys
import time
import urllib.error
import urllib.request

import pytest
from openenv.core.generic_client import GenericEnvClient
from support import PROGRAM, serving, wait_for
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from rllib_envs import InputError, make
from rllib_envs.openenv import serve
from rllib_envs.registry import spec_of
from rllib_envs.tasks.compression.submissions import SUBMISSIONS
from rllib_envs.utils.files import to_json

pytestmark = pytest.mark.slow

TOKEN = "a-secret-for-the-tests"
AUTHORISED = {"Authorization": f"Bearer {TOKEN}"}
NEGOTIATION, CODE, SHOP = "NegotiationText-v0", "CompressionCode-v1", "WebShopText-v0"
SESSIONS = 70


@pytest.fixture(scope="module")
def urls():
    with contextlib.ExitStack() as servers:

        def start(env_id, *more, **variables):
            arguments = PROGRAM, "serve", env_id, "--port", 0, "--max-sessions", SESSIONS, *more
            return servers.enter_context(serving(*arguments, env=os.environ | variables))

        yield {
            NEGOTIATION: start(NEGOTIATION),
            CODE: start(CODE, "--set", "max_attempts=2"),
            SHOP: start(SHOP, OPENENV_TOKEN=TOKEN),
        }


def socket_to(url, **options):
    return connect(url.replace("http", "ws") + "/ws", proxy=None, **options)


def ask(connection, kind, **data):
    connection.send(json.dumps({"type": kind} | ({"data": data} if kind != "state" else {})))
    return json.loads(connection.recv(30))["data"]


def test_a_client_with_only_a_models_text_needs_no_fields(urls):
    with urllib.request.urlopen(f"{urls[NEGOTIATION]}/schema") as answer:
        assert json.load(answer)["action"]["required"] == ["text"]
    with socket_to(urls[NEGOTIATION]) as connection:
        shown = [ask(connection, "reset", seed=0, text_only=True)]
        shown.append(ask(connection, "step", text='<think>Fine.</think>{"move_type": "accept"}'))
        assert (
            all(each["observation"].keys() <= {"text", "metadata"} for each in shown)
            and shown[1]["reward"] > 0
        )
        assert "current_offer" in ask(connection, "reset", seed=0)["observation"]


async def play_beside_a_twin(url, env_id, policy, seed, **options):
    twin, spec = make(env_id, **{"max_attempts": 2} if env_id == CODE else {}), spec_of(env_id)
    (text, info), script = twin.reset(seed=seed, options=options), spec.load_baselines()[policy](twin)
    async with GenericEnvClient(url, headers=AUTHORISED) as client:
        result = await client.reset(seed=seed, **options)
        while not result.done:
            fields = {
                key: value
                for key, value in info["observation"].items()
                if key not in ("done", "reward", "metadata")
            }
            assert result.observation | fields | {"text": text} == result.observation
            reply = script(twin)
            structured = json.loads(reply) if reply.startswith("{") and seed % 2 else {"text": reply}
            result, (text, reward, *ends, info) = await client.step(structured), twin.step(reply)
            assert (result.reward, result.done) == (reward, any(ends))
    assert result.metadata["outcome"] == json.loads(to_json(info["outcome"]))
    return info["outcome"][spec.headline]


@pytest.mark.parametrize(
    ("env_id", "policy", "options"),
    [(NEGOTIATION, "oracle", {"task": "adversarial"}), (CODE, "bz2", {}), (SHOP, "oracle", {"goal": 5})],
)
def test_whole_episodes_equal_those_in_process(urls, env_id, policy, options):
    scores = [
        asyncio.run(play_beside_a_twin(urls[env_id], env_id, policy, seed, **options)) for seed in (2, 3)
    ]
    assert max(scores) > 0


def test_64_clients_do_not_affect_each_other(urls):
    async def crowd():
        tasks = ("single_issue", "multi_issue", "adversarial")
        return await asyncio.gather(
            *(
                play_beside_a_twin(urls[NEGOTIATION], NEGOTIATION, "oracle", n, task=tasks[n % 3])
                for n in range(64)
            )
        )

    assert len(set(asyncio.run(crowd()))) > 30


def test_a_slow_submission_stalls_nobody_else(urls):
    slow = {"compression_code": "import time\ntime.sleep(99)", "decompression_code": ""}
    with socket_to(urls[CODE]) as stuck, socket_to(urls[CODE]) as other:
        ask(stuck, "reset"), ask(other, "reset")
        stuck.send(json.dumps({"type": "step", "data": slow}))
        # Ten milliseconds of work, against the six seconds that the other submission is given.
        assert ask(other, "step", **vars(SUBMISSIONS["zlib"]))["observation"]["valid"]
        with pytest.raises(TimeoutError):
            stuck.recv(0)
        assert json.loads(stuck.recv(30))["data"]["reward"] == -1


def test_bad_actions_are_scored_and_secrets_stay_in(urls, tmp_path):
    with socket_to(urls[NEGOTIATION]) as client:
        assert "reset first" in ask(client, "step", move_type="accept")["message"]
        for task in (str(tmp_path / "x.toml"), {"rounds": 2}, ["x"]):
            assert "unknown task" in ask(client, "reset", task=task)["message"]
        ask(client, "reset", seed=4)
        for action in (
            {"move_type": 5},
            {"move_type": "make_offer", "terms": "\ud800"},
            {"text": "\ud800"},
            {},
        ):
            assert ask(client, "step", **action)["observation"]["metadata"]["error_code"] == "malformed"
        twin = make(NEGOTIATION)
        twin.reset(seed=4)
        assert ask(client, "state").keys() == twin.state.keys()
    with socket_to(urls[CODE]) as client:
        assert "unknown reset option" in ask(client, "reset", corpus="/etc")["message"]
        shown = ask(client, "reset", seed=0)["observation"]["essay_text"]
        leak = f"def compress(text):\n assert text[:50] == {shown[:50]!r}, text\n return text.encode()"
        answer = ask(
            client,
            "step",
            compression_code=leak,
            decompression_code="def decompress(data): return data.decode()",
        )
        twin = make(CODE)
        twin.reset(seed=0)
        hidden = twin._contest.hidden
        assert answer["observation"]["error"]
        assert json.dumps(hidden.data.decode()[:60])[1:-1] not in json.dumps([answer, ask(client, "state")])


def test_strangers_and_excess_are_refused(urls):
    url = urls[NEGOTIATION]
    for address, headers, status in [
        (url, {"Origin": "http://elsewhere.test"}, 403),
        (url, {"Origin": "null"}, 403),
        (urls[SHOP], {}, 401),
        (urls[SHOP], {"Authorization": "Bearer wrong"}, 401),
    ]:
        with pytest.raises(InvalidStatus, match=str(status)), socket_to(address, additional_headers=headers):
            pass
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path, headers, status in [
        ("/schema", {"Host": "elsewhere.test"}, 403),
        ("/mcp", {}, 404),
        ("/reset", {"Content-Length": str(10**9)}, 413),
    ]:
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            opener.open(urllib.request.Request(url + path, headers=headers))
    with socket_to(url) as client, pytest.raises(ConnectionClosed):
        ask(client, "step", text="x" * (3 << 20))
    with contextlib.ExitStack() as clients:
        answers = []
        for _ in range(SESSIONS + 1):
            client = clients.enter_context(socket_to(url))
            with contextlib.suppress(ConnectionClosed):
                client.send('{"type": "state"}')
            answers.append(json.loads(client.recv(30))["data"].get("code"))
    assert (answers[0], answers[-1]) == (None, "CAPACITY_REACHED")


def test_silent_connections_vanishing_clients_and_odd_frames_do_no_harm(tmp_path):
    arguments = PROGRAM, "serve", CODE, "--port", 0, "--max-sessions", 2
    with (
        (tmp_path / "log").open("w") as log,
        serving(*arguments, stderr=log) as url,
        contextlib.ExitStack() as stack,
    ):
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        silent = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(300)]
        assert (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health").status == 200
        )
        assert silent[0].recv(1) == b""
        with socket_to(url) as client:
            for frame in ("[1]", "null", "", b"{}", "[" * 99_999, '{"type": []}', "1" * 5000):
                client.send(frame)
                answer = json.loads(client.recv(30))["data"]
                assert (
                    answer["code"] == "INVALID_JSON"
                    and "must be text that holds a JSON object" in answer["message"]
                )
            ask(client, "reset")
            slow = {"compression_code": "import time\ntime.sleep(0.5)", "decompression_code": ""}
            client.send(json.dumps({"type": "step", "data": slow}))
            client.socket.shutdown(socket.SHUT_RDWR)
        wait_for((tmp_path / "log").read_text)
        with socket_to(url) as client:
            assert ask(client, "reset")["observation"]["essay_text"]
    assert (tmp_path / "log").read_text() == "rllib-envs: a client left before it was answered\n"


def test_a_client_that_is_too_busy_to_answer_pings_is_still_served():
    """Uvicorn's defaults, which drop such a client after 40 seconds, are made 200 times as short."""
    code = f"""
import functools, uvicorn, rllib_envs.openenv
uvicorn.Config = functools.partial(uvicorn.Config, ws_ping_interval=0.1, ws_ping_timeout=0.1)
rllib_envs.openenv.serve({NEGOTIATION!r}, port=0, on_ready=functools.partial(print, flush=True))"""

    async def generate_between_steps(url):
        async with GenericEnvClient(url) as client:
            await client.reset(seed=0)
            time.sleep(1)  # blocks the event loop, as a model's `generate` does
            return await client.step({"move_type": "accept"})

    with serving(sys.executable, "-c", code) as url:
        assert asyncio.run(generate_between_steps(url)).metadata["outcome"]["deal"]


def test_the_bridge_reaches_our_server_with_its_token(urls, monkeypatch):
    text = {"url": urls[SHOP], "action_space": "json", "observation_space": "json"}
    with pytest.raises(InputError, match="OPENENV_TOKEN"):
        make("OpenEnv-v0", **text)
    monkeypatch.setenv("OPENENV_TOKEN", TOKEN)
    with make("OpenEnv-v0", **text) as env:
        env.reset(seed=0)
        *_, last = (env.step({"action": "click", "argument": "nothing"}) for _ in range(100))
    assert (last[2:4], last[4]["outcome"]["invalid_actions"], last[4]["outcome"]["won"]) == (
        (False, True),
        100,
        False,
    )


@pytest.mark.parametrize(
    ("env_id", "arguments", "cause"),
    [
        (NEGOTIATION, {"host": "0.0.0.0"}, "OPENENV_TOKEN"),
        (
            CODE,
            {"host": "0.0.0.0", "token": TOKEN, "env_config": {"sandbox": "none"}},
            "never run unconfined",
        ),
        ("NegotiationDuelText-v0", {}, "not a single-agent text env"),
    ],
)
def test_an_unsafe_server_does_not_start(env_id, arguments, cause):
    with pytest.raises(InputError, match=cause):
        serve(env_id, port=0, on_ready=pytest.fail, **arguments)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="cannot listen"):
        serve(NEGOTIATION, port=taken.getsockname()[1])
