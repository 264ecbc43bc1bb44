"""Language-model policies: the standard clients, against a loopback endpoint and a real model."""

import http.server
import json
import os
import shutil
import threading

import pytest
from support import command, missing, wait_for

from rllib_envs import InputError
from rllib_envs.core.policy import Batch
from rllib_envs.experiments import EvaluationFailed, baseline
from rllib_envs.experiments.algorithms.language_models import ModelSettings, local_model
from rllib_envs.experiments.evaluation.endpoint import Endpoint
from rllib_envs.text import FailedCall, Turn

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
        read = server.count([len(message["content"]) // 4 + 3 for message in request["messages"]])
        answer |= {
            "usage": {"prompt_tokens": read, "completion_tokens": 7},
            "system_fingerprint": server.kind,
        }
        if isinstance(trouble, dict):
            answer["choices"] = [trouble]
        if objection := server.objection(request):
            trouble = 400
        if isinstance(trouble, int):
            answer = {"error": {"message": objection or f"no luck for {self.headers['Authorization']}"}}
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
        server.objection, server.count, server.kind = lambda _: None, sum, None
        server.handle_error = lambda *_: None  # a client that timed out has left
        server.model = lambda name: f"openai:{name}@http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def replies(policy, *observations, history=()):
    turns = [Turn(f"episode-{n}", None, text, history, {}) for n, text in enumerate(observations)]
    return policy.act(Batch(turns, None, turns, None, [None] * len(turns)))


def remote(endpoint, **settings):
    return Endpoint(endpoint.model("accept").removeprefix("openai:"), ModelSettings(**settings))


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
        "NegotiationDuelText-v0", endpoint.model("reject"), opponent=endpoint.model("accept"), episodes=2
    )
    seen = {(call["model"], call["messages"][0]["content"][:17]) for call in endpoint.calls}
    assert seen == {("reject", "You are the buyer"), ("accept", "You are the suppl")}


@pytest.mark.slow
def test_a_local_model_gives_the_same_replies_alone_or_in_a_batch(tmp_path):
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(MODEL, "model.safetensors")
    if not isinstance(found, str):
        missing(f"run: hf download {MODEL}")

    def written(*observations, **settings):
        policy = local_model(os.path.dirname(found), ModelSettings(max_tokens=5, **settings), ENV, {})
        return [reply.written for reply in replies(policy, *observations)]

    short, long = "Name a colour.", "Tell me a long story about a buyer and a supplier."
    greedy, drawn = written(short, long), written(short, long, temperature=2)
    assert written(short) + written(long) == greedy != drawn and all(greedy)
    assert written(short, temperature=2) == drawn[:1] != written(short, temperature=2, seed=1)
    with pytest.raises(InputError, match="cannot load the model"):
        baseline(ENV, f"hf:{tmp_path}")


ACCEPT = '{"move_type": "accept"}'
CALL = {"id": "1", "type": "function", "function": {"name": "accept", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("message", "ending", "invalid", "cut_off"),
    [
        ({"content": None}, "length", 1, 1),
        ({"content": f"The quote is high.\n{ACCEPT}\nBut that would be a"}, "length", 1, 1),
        ({"content": None, "tool_calls": [CALL]}, "model_length", 1, 1),
        ({"content": ACCEPT}, "content_filter", 1, 0),
        ({"content": None, "reasoning": ACCEPT}, "stop", 1, 0),
        ({"content": "", "reasoning_content": ACCEPT}, "stop", 1, 0),
        ({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": ACCEPT}]}]}, "stop", 1, 0),
        ({"content": ACCEPT, "reasoning_content": "Hm."}, "eos_token", 0, 0),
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
def test_only_a_finished_answer_is_played_and_the_rest_are_invalid(
    endpoint, message, ending, invalid, cut_off
):
    endpoint.troubles = [{"message": message, "finish_reason": ending}]
    (trial,) = baseline(ENV, endpoint.model("accept"), episodes=1)["trials"]
    assert len(endpoint.calls) == trial["usage"]["replies"] == 1 + invalid
    assert (trial["metrics"]["invalid_actions_mean"], trial["usage"]["cut_off_replies"]) == (invalid, cut_off)


@pytest.mark.slow
def test_a_cut_off_reply_earns_a_hint(endpoint):
    endpoint.troubles = [{"message": {"content": None}, "finish_reason": "length"}]
    done = command("eval", ENV, "--policy", endpoint.model("accept"), "--episodes", 1)
    assert done.returncode == 0 and "cut off; --max-tokens" in done.stdout


@pytest.mark.parametrize(
    "ending",
    [{"finish_reason": reason} for reason in ("abort", "error", "insufficient_system_resource")]
    + [{"finish_reason": "stop", "error": {"code": 502}}],
)
def test_a_reply_that_the_server_gave_up_on_is_tried_again_and_then_fails_the_call(endpoint, ending):
    endpoint.troubles = [{"message": {"content": '{"move_type": "reject"}'}} | ending] * 3
    policy = remote(endpoint, retries=1)
    assert replies(policy, "Q")[0].reason.startswith("the server ended the reply with")
    assert "accept" in replies(policy, "Q")[0] and len(endpoint.calls) == 4


def test_a_model_that_only_ever_stops_has_replied_and_its_history_has_no_empty_message(endpoint):
    endpoint.troubles = [{"message": {"content": ""}, "finish_reason": "stop"}] * 2
    policy = remote(endpoint, retries=1, history=True)
    assert replies(policy, "Q") == [""]
    replies(policy, "R", history=(("Q", ""),))
    assert all(message["content"] for message in endpoint.calls[-1]["messages"])


def test_a_server_that_gives_no_reason_has_cut_off_a_reply_that_fills_the_limit(endpoint):
    assert [replies(remote(endpoint, max_tokens=n), "Q")[0].is_cut_off for n in (7, 8)] == [True, False]


WHOLE_DISTRIBUTION = {"top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}


def test_a_server_is_asked_for_the_whole_distribution_with_a_seed_for_each_turn(endpoint):
    for seed in (0, 0, 1):
        replies(policy := remote(endpoint, temperature=1, seed=seed), "Q", "Q")
    assert all(call.items() >= WHOLE_DISTRIBUTION.items() for call in endpoint.calls)
    first, again, other = ({call["seed"] for call in endpoint.calls[n : n + 2]} for n in (0, 2, 4))
    assert first == again and len(first | other) == 4 and max(first | other) < 2**31
    assert vars(policy.sampling) == {
        "max_tokens": 512,
        "temperature": 1,
        "seed": 1,
        "extra_body": WHOLE_DISTRIBUTION,
        "not_applied": [],
    }


def test_more_fields_can_be_given_or_left_out(endpoint):
    fields = '{"top_k": 20, "min_p": null, "reasoning_effort": "low"}'
    replies(remote(endpoint, temperature=1, extra_body=fields, chat_template_kwargs={"thinking": False}), "Q")
    (call,) = endpoint.calls
    assert (call["top_k"], call["reasoning_effort"], "min_p" in call) == (20, "low", False)
    assert call["chat_template_kwargs"] == {"thinking": False}
    for fields, cause in [({"temperature": 2}, "temperature cannot be given"), ("top_k=2", "extra_body")]:
        with pytest.raises(InputError, match=cause):
            baseline(ENV, endpoint.model("accept"), extra_body=fields)


def refusing(*names, words="Unsupported parameter: '{}'"):
    return lambda request: next((words.format(name) for name in names if name in request), None)


EXTENSIONS = ["min_p", "repeat_penalty", "repetition_penalty", "top_k"]


def test_a_model_that_refuses_a_temperature_plays_and_says_how_it_sampled(endpoint):
    endpoint.objection = refusing(*EXTENSIONS, "max_tokens", "temperature", "top_p")
    summary = baseline(ENV, endpoint.model("accept"), episodes=4, max_tokens=9, retries=0)
    assert summary["trials"][0]["metrics"] == summary["baselines"]["accept"]["metrics"]
    assert endpoint.calls[-1].keys() == {"model", "messages", "seed", "max_completion_tokens"}
    replies(policy := remote(endpoint), "Q")
    assert policy.sampling.temperature is None and "temperature" in policy.sampling.not_applied
    endpoint.calls.clear()
    assert "accept" in replies(policy, "Q")[0] and len(endpoint.calls) == 1
    with pytest.raises(EvaluationFailed, match="Unsupported parameter: 'temperature'"):
        baseline(ENV, endpoint.model("accept"), episodes=1, temperature=0.5)


@pytest.mark.parametrize(
    ("objection", "not_applied"),
    [
        (refusing("seed", "min_p", words='Unknown name "{}"'), ["min_p", "seed"]),
        (refusing("top_p", words="`temperature` and `top_p` cannot both be specified"), ["top_p"]),
        (lambda request: request["top_k"] < 0 and "top_k must be at least 0", []),
        (refusing("top_k", words="Bad request"), sorted([*EXTENSIONS, "seed", "top_p"])),
    ],
)
def test_only_what_a_server_refuses_is_left_out(endpoint, objection, not_applied):
    endpoint.objection, policy = objection, remote(endpoint, temperature=1)
    assert "accept" in replies(policy, "Q")[0]
    assert (policy.sampling.not_applied, policy.sampling.temperature) == (not_applied, 1)


def test_a_prompt_that_is_refused_costs_later_ones_no_field(endpoint):
    endpoint.objection = lambda request: (
        request["messages"][0]["content"] == "long" and "max_tokens is too large"
    )
    policy = remote(endpoint, temperature=1)
    assert isinstance(replies(policy, "long")[0], FailedCall) and "accept" in replies(policy, "Q")[0]
    assert not policy.sampling.not_applied and "max_tokens" in endpoint.calls[-1]


def test_fields_that_ollama_ignores_are_not_said_to_apply(endpoint):
    endpoint.kind = "fp_ollama"
    replies(policy := remote(endpoint, temperature=1), "Q")
    assert policy.sampling.not_applied == EXTENSIONS
    with pytest.raises(InputError, match="Ollama ignores top_k"):
        replies(remote(endpoint, extra_body={"top_k": 5}), "Q")


@pytest.mark.parametrize(
    ("count", "are_cut"),
    [
        (sum, [False] * 4),
        (lambda _: 3, [False] * 4),
        (lambda sizes: min(sum(sizes), 512), [False, False, True, True]),
        (lambda sizes: min(sum(sizes), 230), [False, True, True, True]),
        (lambda sizes: sum(sizes if sum(sizes) < 700 else sizes[-5:]), [False, False, False, True]),
    ],
    ids=["whole", "a constant count", "cut at the context", "an odd context", "early turns dropped"],
)
def test_a_prompt_that_the_server_cut_fails_the_call(endpoint, count, are_cut):
    endpoint.count, policy, seen = count, remote(endpoint, history=True), "word " * 160
    played = [replies(policy, seen, history=((seen, "no"),) * turn)[0] for turn in range(4)]
    assert [isinstance(reply, FailedCall) and "cut the prompt" in reply.reason for reply in played] == are_cut
    assert count is not sum or len(endpoint.calls) == 4


def test_a_whole_prompt_that_looks_cut_is_played(endpoint):
    assert "accept" in replies(remote(endpoint), "a" * 4 * 509)[0] and len(endpoint.calls) == 2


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


@pytest.mark.slow
def test_a_folders_own_way_of_sampling_is_ignored(tiny_model, tmp_path):
    other = shutil.copytree(tiny_model, tmp_path / "other")
    stored = {"eos_token_id": 1, "do_sample": True, "top_k": 1, "num_beams": 3, "repetition_penalty": 9.0}
    (other / "generation_config.json").write_text(json.dumps(stored | {"suppress_tokens": list(range(300))}))
    for heat in (0, 1):
        settings = ModelSettings(max_tokens=20, temperature=heat)
        policies = [local_model(str(folder), settings, ENV, {}) for folder in (tiny_model, other)]
        plain, changed = ([reply.written for reply in replies(each, "Round 1", "Quote")] for each in policies)
        assert plain == changed and all(plain) and policies[1].sampling.temperature == heat


@pytest.mark.slow
def test_nested_configs_and_quantised_models(tiny_model, tmp_path):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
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
