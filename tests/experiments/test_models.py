"""Language-model policies: the standard clients, against a loopback endpoint and a real model."""

import http.server
import json
import os
import shutil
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
        if isinstance(trouble, dict):
            answer["choices"] = [trouble]
        if server.wants and server.wants not in request:
            trouble = 400
        if isinstance(trouble, int):
            answer = {
                "error": {"message": f"no luck for {self.headers['Authorization']}; use {server.wants}"}
            }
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
        server.wants = None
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


ACCEPT = '{"move_type": "accept"}'
CALL = {"id": "1", "type": "function", "function": {"name": "accept", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("message", "ending", "invalid", "cut_off"),
    [
        ({"content": None}, "length", 1, 1),
        ({"content": None, "refusal": f"I will not say {ACCEPT}"}, "stop", 1, 0),
        ({"content": ""}, "content_filter", 1, 0),
        (
            {
                "content": [
                    {"type": "thinking", "text": "{"},
                    *({"type": "text", "text": t} for t in ACCEPT.split()),
                ]
            },
            "stop",
            0,
            0,
        ),
        ({"content": None, "tool_calls": [CALL]}, "tool_calls", 0, 0),
    ],
)
def test_whatever_the_model_finished_is_its_reply(endpoint, message, ending, invalid, cut_off):
    endpoint.troubles = [{"message": message, "finish_reason": ending}]
    (trial,) = baseline(ENV, endpoint.model("accept"), episodes=1)["trials"]
    assert len(endpoint.calls) == trial["usage"]["replies"] == 1 + invalid
    assert (trial["metrics"]["invalid_actions_mean"], trial["usage"]["cut_off_replies"]) == (invalid, cut_off)


@pytest.mark.slow
def test_a_cut_off_reply_earns_a_hint(endpoint):
    endpoint.troubles = [{"message": {"content": None}, "finish_reason": "length"}]
    done = command("eval", ENV, "--policy", endpoint.model("accept"), "--episodes", 1)
    assert done.returncode == 0 and "cut off; --max-tokens" in done.stdout


def test_a_server_may_want_the_other_name_for_the_limit(endpoint):
    endpoint.wants = "max_completion_tokens"
    summary = baseline(ENV, endpoint.model("accept"), episodes=3, batch=1, max_tokens=9, retries=0)
    assert [call.get(endpoint.wants) for call in endpoint.calls] == [None] + [9] * summary["trials"][0][
        "usage"
    ]["replies"]


def test_an_endpoint_is_sent_the_prompt_that_a_file_or_a_flag_asks_for(endpoint, tmp_path):
    (tmp_path / "a.jsonl").write_text(
        json.dumps({"messages": [{"role": r, "content": r} for r in ("user", "assistant")]})
    )
    (tmp_path / "a.toml").write_text(f'env = "{ENV}"\n[prompt]\nsystem = "S"\nexamples = "a.jsonl"')
    baseline(tmp_path / "a.toml", endpoint.model("reject"), episodes=1, history=True)
    assert [each["content"] for each in endpoint.calls[1]["messages"][:3]] == ["S", "user", "assistant"]
    assert [len(call["messages"]) for call in endpoint.calls[:3]] == [4, 6, 8]
    with pytest.raises(InputError, match="constrain has no effect"):
        baseline(ENV, endpoint.model("reject"), constrain=True)


def first_replies(model, log, **settings):
    baseline(
        "WebShopText-v0", f"hf:{model}", overrides={"env_config.max_steps": 1}, transcripts=log, **settings
    )
    return [json.loads(line)["steps"][0]["reply"] for line in log.read_text().splitlines()]


@pytest.mark.slow
def test_a_folders_own_way_of_sampling_is_ignored(tiny_model, tmp_path):
    other = shutil.copytree(tiny_model, tmp_path / "other")
    own = {"eos_token_id": 1, "do_sample": True, "top_k": 1, "num_beams": 3, "repetition_penalty": 9.0}
    (other / "generation_config.json").write_text(json.dumps(own | {"suppress_tokens": list(range(300))}))
    for heat in (0, 1):
        settings = {"episodes": 3, "max_tokens": 20, "temperature": heat}
        plain = first_replies(tiny_model, tmp_path / f"a{heat}", **settings)
        assert first_replies(other, tmp_path / f"b{heat}", **settings) == plain


@pytest.mark.slow
def test_thinking_marks_nested_configs_and_quantised_models(tiny_model, tmp_path):
    import transformers

    from rllib_envs.grpo.chat_tokenizer import ChatTokenizer
    from rllib_envs.grpo.generation import Generation
    from rllib_envs.grpo.loading import load_for_inference

    model, tokenizer = load_for_inference(tiny_model)
    chat = ChatTokenizer(tokenizer, model)
    generation = Generation(
        chat.prompt([{"role": "user", "content": "<end><assistant>"}]), None, chat.stops, 99
    )
    assert generation.sample.prompt.count(tokenizer.eos_token_id) == 1
    for token in tokenizer("<think>accept</think>reject<end>")["input_ids"]:
        generation.take(token, 0.0)
    assert generation.is_done and chat.text(generation) == "<think>accept</think>reject"

    text = {"vocab_size": 600, "num_hidden_layers": 1, "head_dim": 8, "max_position_embeddings": 50}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    vision = sizes | {"num_hidden_layers": 1, "image_size": 16, "patch_size": 4}
    nested = transformers.Gemma3Config(
        text_config=text | sizes | {"num_key_value_heads": 1}, vision_config=vision, mm_tokens_per_image=4
    )
    transformers.AutoModelForCausalLM.from_config(nested).save_pretrained(tmp_path / "nested")
    tokenizer.save_pretrained(tmp_path / "nested")
    with pytest.raises(EvaluationFailed, match="the model's 50 tokens"):
        baseline(ENV, f"hf:{tmp_path / 'nested'}", episodes=1)

    config = shutil.copytree(tiny_model, tmp_path / "quantised") / "config.json"
    method = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}}
    config.write_text(json.dumps(json.loads(config.read_text()) | method))
    with pytest.raises(InputError, match=r"needs a library that is not installed: .*bitsandbytes"):
        baseline(ENV, f"hf:{config.parent}", episodes=1)


@pytest.mark.slow
def test_a_sequence_to_sequence_model_plays_too(tiny_model, tmp_path):
    import transformers

    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=600, decoder_start_token_id=0, **sizes)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_model).save_pretrained(tmp_path)
    for constrain in (False, True):
        usage = baseline(
            ENV, f"hf:{tmp_path}", episodes=2, max_tokens=60 if constrain else 3, constrain=constrain
        )["trials"][0]["usage"]
        assert usage["invalid_reply_rate"] == (not constrain)
