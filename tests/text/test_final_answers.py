"""What each text env plays, for replies as language models write them."""

import json
import textwrap

import pytest
from support import SCENARIO

from rllib_envs import make
from rllib_envs.tasks.compression.submissions import FORM, SUBMISSIONS, read_submission
from rllib_envs.tasks.webshop import actions
from rllib_envs.text.errors import InvalidReply


def negotiated(reply, task="single_issue", seed=0):
    """The buyer's exchange, and the env's complaint."""
    env = make("NegotiationText-v0", task=task)
    prompt, info = env.reset(seed=seed)
    reply = reply.replace("QUOTE", str(info["observation"]["current_offer"]["price"]))
    fields = env.step(reply.replace("FORM", prompt.splitlines()[-1]))[4]["observation"]
    return fields["last_4_exchanges"][-2], fields["metadata"].get("error")


def offer(price):
    return f'{{"move_type": "make_offer", "terms": {{"price": {price}}}}}'


@pytest.mark.parametrize(
    "reply",
    [
        *map(offer, ["45,000", "$45,000", "45,000.00", "45k", '"\\$45,000"', "45000.000", "4.5e4"]),
        'I will not send {"move_type": "accept"}.\n```json\n{"move_type": "make_offer", "terms": {"price": 45000},}\n```',
        "{'move_type': 'make_offer', 'terms': {'price': 45000}, 'message': 'It\\'s \\$45,000'}",
        f"FORM\n{offer(45000)}",
        f"Its form:\n```json\nFORM\n```\nSo:\n{offer(45000)}",
        f"{offer(45000)}\nFORM",
        '{"name": "make_offer", "arguments": {"terms": {"price": 45000}}}',
    ],
)
def test_an_offer_is_played_however_it_is_written(reply):
    exchange, complaint = negotiated(reply)
    assert (exchange["move_type"], exchange["terms"], complaint) == ("make_offer", {"price": 45_000}, None)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ('<think>I could send {"move_type": "accept"} but that would overpay, so', "reasoning"),
        ('{"move_type": "accept", "terms": {"price": 45000}}', "yours differ"),
        ('{"move_type": "accept", "price": "$45,000"}', "yours differ"),
        ('{"move_type": "accept", "terms": 45000}', "yours differ"),
        ('{"move_type": "accept", "terms": {"price": QUOTE, "payment_days": 60}}', "yours differ"),
        ('{"move_type": "accept", "terms": {"price": QUOTE, "free_lunch": 1}}', "yours differ"),
        (offer("45.000"), "ambiguous"),
        (offer("60.000"), "ambiguous"),
        (offer("45,00"), "broken"),
        (offer("45 000"), "broken"),
        ("FORM", "no JSON object"),
    ],
)
def test_what_is_not_a_final_answer_signs_nothing(reply, cause):
    exchange, complaint = negotiated(reply)
    assert exchange["move_type"] == "invalid" and cause in complaint


@pytest.mark.parametrize("terms", ['{"price": QUOTE}', '{"Price": "$QUOTE.00"}', "{}", "null"])
def test_accept_may_repeat_the_quote(terms):
    assert negotiated(f'{{"move_type": "accept", "terms": {terms}}}')[0]["move_type"] == "accept"


def test_a_supplier_cannot_accept_at_a_price_of_its_own():
    env = make("NegotiationDuelText-v0")
    env.reset(seed=0)
    env.step({"buyer": offer(50_000)})
    assert not env.step({"supplier": {"move_type": "accept", "terms": {"price": 52_000}}})[2]["__all__"]


def scaled(target, tick):
    prices = {"budget": 90, "worst": 100, "opening": [80, 100], "floor": [10, 40]}
    placed = {
        k: [round(target + n * tick, 6) for n in v] if isinstance(v, list) else round(target + v * tick, 6)
        for k, v in prices.items()
    }
    return SCENARIO | {"target": target, "tick": tick, "hours": None} | placed


@pytest.mark.parametrize(
    ("target", "tick", "step"), [(250_005, 0.01, "$0.01"), (1.1, 0.0005, "$0.0005"), (0.1, 0.001, "$0.001")]
)
def test_prices_are_exact_on_any_tick(target, tick, step):
    env = make("NegotiationText-v0", task=scaled(target, tick))
    for ticks in range(91):
        assert f"steps of {step}." in env.reset(seed=0)[0]
        price = round(target + ticks * tick, 6)
        text, *_, info = env.step(offer(price))
        assert info["observation"]["last_4_exchanges"][-2]["terms"] == {"price": price}
        assert float(text.partition("buyer offered $")[2].partition(".\n")[0].replace(",", "")) == price


@pytest.mark.parametrize(
    "reply",
    [
        "Action: search[red shoes]",
        "Search[Red Shoes]",
        "```\nsearch[red shoes]\n```",
        " search[red shoes]",
        "I need shoes.\n\n**Action:** `search[ red shoes ]`",
        "<think>click[buy now]? No.</think><answer>search[red shoes]</answer>",
        "I will not click[buy now].\nsearch[red shoes]",
        f"{actions.FORM}\nsearch[red shoes]",
        '{"action": "search[red shoes]"}',
        '{"action": "search", "argument": "red shoes"}',
        '{"name": "search", "arguments": {"query": "red shoes"}}',
    ],
)
def test_a_shopper_with_a_prompt_may_write_freely(reply):
    env = make("WebShopText-v0", observation_mode="prompt")
    env.reset(seed=0)
    assert env.step(reply)[4]["observation"]["query"] == "red shoes"


@pytest.mark.parametrize("mode", ["text", "prompt"])
def test_a_shopper_who_only_thinks_of_buying_buys_nothing(mode):
    env = make("WebShopText-v0", observation_mode=mode)
    env.reset(seed=0)
    product = env.step("search[shoes]")[4]["available_actions"]["clickables"][2]
    env.step(f"click[{product}]")
    for reply in (
        "<think>I could <action>click[buy now]</action> but the size is wrong, so",
        "[THINK]\nclick[buy now]",
        "<action>click[buy now]</action>\nNo, first:\n<action>click[size",
        "I should not click[buy now] yet.",
    ):
        *_, bought, _, info = env.step(reply)
        assert not bought and info["observation"]["error"]
    assert env.step("click['buy now']")[2] == (mode == "prompt")


def fenced(*sources):
    return "".join(f"Next:\n```python\n{source}\n```\n" for source in sources)


COMPRESS = "def compress(text):\n    return zlib.compress(text.encode(), LEVEL)"
DECOMPRESS = "def decompress(data):\n    return zlib.decompress(data).decode()"
WHOLE = f"import zlib\nLEVEL = 9\n{COMPRESS}\n{DECOMPRESS}"
AS_JSON = json.dumps({"compression_code": WHOLE, "decompression_code": WHOLE})


@pytest.mark.parametrize(
    "reply",
    [
        fenced("import zlib", "LEVEL = 9", COMPRESS, DECOMPRESS),
        fenced(
            f"import zlib\nLEVEL = 9\n{COMPRESS}",
            DECOMPRESS,
            "text = open('essay').read()\nprint(compress(text))",
        ),
        "1. The code:\n" + textwrap.indent(fenced(WHOLE), "   ").replace("\n", "\r\n"),
        f"~~~\n{WHOLE}\n~~~\nInstall nothing:\n```bash\npip install zlib\n```",
        fenced(f"{WHOLE}\nMARKS = {{'a': '<think>```', 'b': 1}}"),
        f"<think>{fenced('def compress(text): pass')}</think>{fenced(WHOLE)}",
        f"{json.dumps(FORM)}\n{fenced(WHOLE)}",
        f"{fenced('def compress(text): pass')}{AS_JSON}",
        f"{AS_JSON}\n{fenced(COMPRESS)}",
    ],
)
def test_code_runs_however_it_is_fenced(reply, corpus):
    env = make("CompressionCode-v1", corpus=corpus)
    baselines = env.reset(seed=0)[1]["observation"]["baselines_size_bytes"]
    assert env.step(reply)[4]["observation"]["compressed_size_bytes"] == baselines["zlib"]


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>{fenced(WHOLE)}",
        f"{fenced(WHOLE)}Better:\n```python\n{COMPRESS}",
        f"{fenced(WHOLE)}{AS_JSON[:-9]}",
        fenced(WHOLE, WHOLE.replace("9", "1")),
        f"{json.dumps(vars(SUBMISSIONS['bz2']))}\n{fenced(WHOLE)}",
    ],
)
def test_a_draft_of_code_is_not_submitted(reply):
    with pytest.raises(InvalidReply):
        read_submission(reply)
