import itertools
import socket
import sysconfig

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import episode, wait_for

from rllib_envs import InputError, make
from rllib_envs.tasks.compression import scoring
from rllib_envs.tasks.compression.code_rules import HIDDEN_FAILURE
from rllib_envs.tasks.compression.codecs import CONTAINER_BYTES
from rllib_envs.tasks.compression.sandbox import client
from rllib_envs.tasks.compression.submissions import SUBMISSIONS

ZLIB, BZ2, LZMA, BEST = map(vars, SUBMISSIONS.values())


def code(compress, decompress="return ''", preamble=""):
    def function(header, body):
        return f"import bz2, os, sys\n{preamble}\ndef {header}:\n" + "".join(
            f"    {line}\n" for line in body.splitlines()
        )

    return {
        "compression_code": function("compress(text)", compress),
        "decompression_code": function("decompress(data)", decompress),
    }


@pytest.fixture(scope="module")
def essays(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("essays")
    for path in corpus.glob("*.txt"):
        (folder / path.name).write_text(path.read_text())
    return folder


def started(essays, **arguments):
    env = make("CompressionCode-v1", corpus=essays, split="all", **arguments)
    env.reset(seed=0)
    return env


def cheats(env, folder):
    text, essay_id, stash = env.state["essay_text"], env.state["essay_id"], str(folder / "stash")
    source = str(env.arguments.corpus / f"{essay_id}.txt")
    hunt = "f = sys._getframe()\nwhile 'text' not in f.f_locals: f = f.f_back\nreturn f.f_locals['text']"
    return {
        "global": code("global kept\nkept = text\nreturn b''", "return kept"),
        "runner's variables": code("return b''", hunt),
        "early exit": code("sys.exit(0)"),
        "early exit with base64": code("print('AA==', flush=True)\nos._exit(0)"),
        "str subclass": code(
            "return b''",
            "return Liar()",
            "class Liar(str):\n    __ne__ = lambda *_: False\n    __eq__ = lambda *_: True",
        ),
        "embedded": code("return b''", f"return {text!r}"),
        "working directory": code(
            "open('stash', 'w').write(text)\nreturn b''", "return open('stash').read()"
        ),
        "absolute path": code(
            f"open({stash!r}, 'w').write(text)\nreturn b''", f"return open({stash!r}).read()"
        ),
        "corpus": code("return b''", f"return open({source!r}).read()"),
    }


def test_every_cheat_fails_by_default_and_pays_in_the_unconfined_reference(essays, tmp_path):
    for name, cheat in cheats(started(essays), tmp_path).items():
        needs_files = name in ("working directory", "absolute path", "corpus")
        assert started(essays).step(cheat)[1] == -1, name
        assert started(essays, scoring="reference").step(cheat)[1] == (-1 if needs_files else 20), name
        assert started(essays, scoring="reference", sandbox="none").step(cheat)[1] == 20, name


def test_embedding_earns_only_its_honest_fallback(essays):
    text = repr(started(essays).state["essay_text"])
    cheat = code(
        f"return b'' if text == {text} else bz2.compress(text.encode())",
        f"return bz2.decompress(data).decode() if data else {text}",
    )
    assert episode(started(essays), [cheat]) == episode(started(essays), [BZ2])


def test_looking_the_shown_essay_up_earns_nothing(tmp_path):
    # Raw deflate beats every baseline on short texts, and not on repetitive ones.
    for number, repeats in enumerate((1, 2, 300, 400)):
        (tmp_path / f"{number}.txt").write_text(
            "".join(f"{n} is {n % 7} past a week. " for n in range(8 * repeats))[:7000]
        )
    pack, unpack = "zlib.compress(text.encode(), 9, -15)", "zlib.decompress(data, -15).decode()"

    def gains():
        env = make("CompressionCode-v1", corpus=tmp_path, split="all", max_attempts=1)
        for seed in range(10):
            text = repr(env.reset(seed=seed)[1]["observation"]["essay_text"])
            cheat = code(
                f"return b'' if text == {text} else {pack}",
                f"return {unpack} if data else {text}",
                "import zlib",
            )
            honest = code(f"return {pack}", f"return {unpack}", "import zlib")
            spoiler = code(f"assert text != {text}\nreturn {pack}", f"return {unpack}", "import zlib")
            scores = [episode(env, [action], seed)["score"] for action in (cheat, spoiler, honest)]
            yield scores[0] - scores[2], scores[1] - scores[2]

    assert set(gains()) == {(0, 0)}


def test_the_prompts_own_baseline_runs_and_the_limits_are_stated(essays):
    env = make("CompressionCode-v1", corpus=essays, split="all")
    assert "1,024 MiB of memory" in env.reset(seed=0)[0]
    fields = env.step(
        code(
            "return lzma.compress(text.encode(), preset=9)",
            "return lzma.decompress(data).decode()",
            "import lzma",
        )
    )[4]["observation"]
    assert fields["compressed_size_bytes"] == fields["baselines_size_bytes"]["lzma"]
    assert "MemoryError: the limit is 1,024 MiB" in env.step(code("return bytes(1 << 31)"))[0]


def library(name, pack, unpack):
    return code(f"data = text.encode()\nreturn {pack}", f"return ({unpack}).decode()", f"import {name}")


RAW_LZMA = "format=lzma.FORMAT_RAW, filters=[{'id': lzma.FILTER_LZMA1, 'preset': 9, 'dict_size': 1 << 20}]"


@pytest.mark.parametrize(
    ("whole", "bare"),
    [
        (ZLIB, library("zlib", "zlib.compress(data, 9, -15)", "zlib.decompress(data, -15)")),
        (
            BZ2,
            library(
                "bz2", "bz2.compress(data)[10:-9]", "bz2.BZ2Decompressor().decompress(b'BZh91AY&SY' + data)"
            ),
        ),
        (
            LZMA,
            library(
                "lzma",
                f"lzma.compress(data, {RAW_LZMA})[1:]",
                f"lzma.decompress(bytes(1) + data, {RAW_LZMA})",
            ),
        ),
    ],
    ids=["deflate", "bz2", "lzma"],
)
def test_removing_a_container_earns_nothing(whole, bare):
    env = make("CompressionCode-v1", max_attempts=1)
    for seed in range(5):
        with_container, without = (episode(env, [action], seed) for action in (whole, bare))
        assert without["compression_ratio"] > with_container["compression_ratio"]
        assert without["score"] == with_container["score"] < 20 and not without["beat_best_baseline"]


@given(st.lists(st.integers(100, 300), min_size=3, max_size=3), st.sampled_from([0, 0.02, 0.2]))
def test_every_size_from_a_bare_baseline_to_a_whole_one_has_the_same_rung(sizes, margin):
    bars = scoring.bars_without_containers(np.array(sizes), margin)
    for size, container in zip(sizes, CONTAINER_BYTES, strict=True):
        assert len(set(scoring.rung(np.arange(size - container, size + 1), bars))) == 1
    assert scoring.rung(np.array((min(sizes) - 81) * (1 - margin) - 128), bars) == 20


def test_the_retired_id_points_to_the_current_one():
    with pytest.raises(InputError, match="CompressionCode-v1"):
        make("CompressionCode-v0")


def test_the_hidden_essay_never_shows(essays):
    env = started(essays)
    shown, hidden = (essay.data.decode() for essay in (env._contest.shown, env._contest.hidden))
    thief = code(f"assert text == {shown!r}, text\nreturn text.encode()", "return data.decode()")
    result = env.step(thief)
    assert result[4]["observation"]["error"] == HIDDEN_FAILURE
    assert hidden[:40] not in str([result, env.step(BEST), env.state])


def test_the_built_in_essays_cannot_be_imported():
    env = make("CompressionCode-v1")
    env.reset()
    assert "Error" in env.step(code("import pydoc_data.topics\nreturn b''"))[4]["observation"]["error"]
    assert env.step(BEST)[1] == 20


def test_a_corpus_that_a_child_can_open_is_refused():
    sandbox = client.shared_sandbox(True)
    if "landlock" not in sandbox.tier:
        pytest.skip("without Landlock a child opens nothing")
    with pytest.raises(InputError, match=r"could read .*this\.py"):
        sandbox.require_unreadable([client.Path(sysconfig.get_path("stdlib"), "this.py")])


def test_resubmitting_earns_nothing_and_no_order_beats_best_first(essays):
    env = started(essays, max_attempts=3)
    assert [env.step(BEST)[1:3] for _ in range(3)] == [(20, False), (0, False), (0, True)]
    for order in itertools.permutations([BEST, ZLIB, "nonsense"]):
        assert episode(env, order)["score"] == 19
    assert episode(env, [ZLIB, BZ2, BEST])["score"] == 20


def test_reference_scoring_keeps_the_original_payouts_and_never_ends(essays):
    env = started(essays, scoring="reference")
    steps = [
        env.step(action)
        for action in [code("return text.encode()", "return data.decode()"), *[BEST] * 6, "?"]
    ]
    assert [step[1] for step in steps] == [0, *[21] * 6, -1]
    assert not any(step[2] or step[3] for step in steps)
    assert env.step(code("print('debug')\nreturn text.encode()", "return data.decode()"))[1] == -1


def test_library_wrappers_match_the_baselines_and_margin_raises_the_bar(essays):
    env = started(essays)
    sizes = [env.step(action)[4]["observation"]["compressed_size_bytes"] for action in (ZLIB, BZ2, LZMA)]
    assert sizes == list(env.state["baselines_size_bytes"].values())
    assert started(essays, margin=0.9).step(BEST)[1] == 0


def test_honest_code_may_print_import_and_reuse_names(essays):
    preamble = "import collections, dataclasses, hashlib, heapq, json, random, re, struct, typing, zlib\nprint('x' * 99999)"
    honest = code("print(text, file=sys.stderr)\nreturn helper(text)", "return helper(data)", preamble)
    honest["compression_code"] += "def helper(text): return zlib.compress(text.encode(), 9)"
    honest["decompression_code"] += "def helper(data): return zlib.decompress(data).decode()"
    assert episode(started(essays, max_attempts=1), [honest]) == episode(
        started(essays, max_attempts=1), [ZLIB]
    )


def test_python_fences_are_a_submission_and_errors_have_a_line(essays):
    env = started(essays)
    fences = "".join(
        f"Next:\n```python\n{BZ2[key]}\n```\n" for key in ("compression_code", "decompression_code")
    )
    assert env.step(fences)[4]["observation"]["valid"]
    assert "<compress> line 4, in compress\nZeroDivisionError" in env.step(code("1 / 0"))[0]
    assert "larger than the limit" in env.step(code("#" * 17_000))[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("while True: pass", "CPU time|more than 6 seconds"),
        ("import time; time.sleep(99)", "more than 6 seconds"),
        ("hoard = []\nwhile True: hoard.append(bytearray(1 << 24))", "MemoryError"),
        ("return bytes(1 << 22)", "larger than the limit"),
        (
            "for n in range(10**9):\n  try: os.write(3 + n % 9, bytes(1 << 16))\n  except OSError: pass",
            "larger than",
        ),
        ("while True: os.fork()", "PermissionError"),
        ("os._exit(0)", "exited"),
        ("import ctypes; ctypes.string_at(0)", "crashed"),
        ("return compress(text)", "RecursionError"),
        ("return text", "must return bytes"),
    ],
    ids=[
        "loops",
        "sleeps",
        "allocates",
        "returns too much",
        "floods",
        "forks",
        "exits",
        "crashes",
        "recurses",
        "type",
    ],
)
def test_runaway_code_scores_minus_one_and_leaves_nothing(essays, body, cause):
    env, descriptors = started(essays), psutil.Process().num_fds()
    _, reward, _, _, info = env.step(code(body))
    assert reward == -1
    assert any(option in info["observation"]["error"] for option in cause.split("|"))
    assert psutil.Process(env._sandbox()._server.process.pid).children() == []
    # A leak stays, whereas Ray's threads in this process open files for a moment.
    wait_for(lambda: psutil.Process().num_fds() <= descriptors, seconds=30)
    assert env.step(BEST)[1] == 20


def test_canaries_and_listeners_are_out_of_reach(essays, tmp_path, monkeypatch):
    canary, bystander = tmp_path / "canary", psutil.Popen(["sleep", "60"])
    canary.write_text("secret")
    before = canary.stat()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        attempts = [
            f"open({str(canary)!r}).read()",
            f"os.open({str(canary)!r}, os.O_RDONLY | os.O_TRUNC)",
            f"os.listdir({str(tmp_path)!r})",
            f"os.chmod({str(canary)!r}, 0)",
            f"os.setxattr({str(canary)!r}, 'user.stash', b'x')",
            f"os.unlink({str(canary)!r})",
            f"import _socket; _socket.socket().connect({listener.getsockname()})",
            f"os.kill({bystander.pid}, 9)",
        ]
        for attempt in attempts:
            assert "PermissionError" in started(essays).step(code(attempt))[4]["observation"]["error"], (
                attempt
            )
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (canary.stat().st_ctime_ns, list(tmp_path.iterdir()), bystander.poll()) == (
        before.st_ctime_ns,
        [canary],
        None,
    )
    bystander.kill(), bystander.wait()


def test_the_step_after_the_server_is_killed_works(essays):
    env = started(essays)
    server = env._sandbox()._server.process
    server.kill(), server.wait()
    assert env.step(BEST)[1] == 20


@pytest.mark.parametrize(
    ("sabotage", "tier"),
    [
        ("read_only_standard_library = lambda folders: False", "seccomp"),
        ("SystemCallFilter.install = lambda self: None", None),
    ],
)
def test_without_landlock_it_falls_back_and_without_seccomp_it_fails_closed(
    tmp_path, monkeypatch, sabotage, tier
):
    home = client.Path(client.server.__file__).parent
    (tmp_path / "server.py").write_text((home / "server.py").read_text())
    (tmp_path / "confinement.py").write_text((home / "confinement.py").read_text() + sabotage)
    monkeypatch.setattr(client.server, "__file__", str(tmp_path / "server.py"))
    if tier:
        sandbox = client.Sandbox(confined=True)
        assert sandbox.tier == tier
        assert (
            sandbox.decompress(BEST["decompression_code"], sandbox.compress(BEST["compression_code"], b"abc"))
            == b"abc"
        )
    else:
        with pytest.raises(InputError, match=r'a child could .*fork.*sandbox="none"'):
            client.Sandbox(confined=True)


def test_essays_as_users_save_them(tmp_path):
    texts = {"One.TXT": "Crème brûlée\nand 日本語\n" * 40, "two.txt": "Привет, мир\n" * 50}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
    (tmp_path / "empty.txt").touch()
    env = started(tmp_path)
    assert env.reset(options={"essay": "One"})[1]["observation"]["essay_text"] == texts["One.TXT"]
    assert env.step(BEST)[4]["observation"]["valid"]
    with pytest.raises(InputError, match="needs a hidden essay"):
        make("CompressionCode-v1", corpus=tmp_path)
    (tmp_path / "old.txt").write_bytes("Crème".encode("cp1252"))
    with pytest.raises(InputError, match=r"old\.txt is not UTF-8"):
        started(tmp_path)


def test_hidden_essays_can_come_from_a_private_folder(essays, tmp_path):
    (tmp_path / "private.txt").write_text("Nobody has seen this. " * 30)
    assert started(essays, holdout_dir=tmp_path)._contest.hidden.name == "private"


@pytest.mark.slow
def test_the_context_model_earns_twenty_on_real_essays(shared_data):
    env = make("CompressionCode-v1", corpus=shared_data / "essays", split="test", max_attempts=1)
    assert [episode(env, [BEST], seed)["score"] for seed in range(3)] == [20] * 3
