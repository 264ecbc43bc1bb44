import math
import shutil
import zlib

import numpy as np
import pytest
from support import episode

from rllib_envs import InputError, make
from rllib_envs.core.episodes import play_once
from rllib_envs.core.game import random_player
from rllib_envs.registry import spec_of
from rllib_envs.tasks.compression.baselines import BASELINES
from rllib_envs.tasks.compression.corpus import SPLITS, load_corpus
from rllib_envs.tasks.compression.pool import load_pool

PPMD, DEFLATE, TOO_DEAR = [0, 4, 0], [0, 1, 0], [0, 9, 0]


def rich_seed(env):
    return next(seed for seed in range(99) if env.reset(seed=seed) and env.game.slots["budget"][0] > 30)


def test_pays_the_rise_in_percent_saved_so_repeats_earn_nothing(corpus):
    env = make("Compression-v0", corpus=corpus)
    seed = rich_seed(env)
    text = env.game.pool.texts[env.game.slots["text"][0]]
    size = len(env.game.pool.pipelines.compress(text, 20))
    saved = 100 * (1 - size / len(zlib.compress(text, 9)))
    first, second = env.step(PPMD), env.step(PPMD)
    assert (first[1], second[1], second[2]) == (pytest.approx(saved / 10), 0, True)
    outcome = second[4]["outcome"]
    assert (outcome["compression_ratio"], outcome["bits_per_byte"]) == (
        len(text) / size,
        8 * size / len(text),
    )
    assert (
        outcome["saved_vs_zlib"] == outcome["score"] == episode(env, [DEFLATE, PPMD], seed)["score"] == saved
    )
    assert outcome["beat_zlib"] and outcome["beat_any_baseline"]


@pytest.mark.parametrize("action", [TOO_DEAR, [9, 0, 0], [-1, 0, 0], None, "zip", [0.5, 0, 0]], ids=str)
def test_an_unaffordable_or_malformed_attempt_costs_a_point(corpus, action):
    env = make("Compression-v0", corpus=corpus)
    env.reset(seed=0)
    observation, reward, *_ = env.step(action)
    assert reward == -0.1
    assert env.observation_space.contains(observation)
    outcome = episode(env, [action])
    assert (outcome["score"], outcome["invalid_attempts"], outcome["beat_any_baseline"]) == (-2, 2, False)
    assert math.isnan(outcome["compression_ratio"])


@pytest.mark.parametrize("reward", ["dense", "ladder"])
def test_no_policy_exceeds_the_oracle(corpus, reward):
    game = spec_of("Compression-v0").make_game({"corpus": corpus, "regret": True, "reward": reward}, 5000)
    played = {name: play_once(game, make_player(game), 0) for name, make_player in BASELINES.items()}
    assert all(outcomes["regret"].min() >= 0 for outcomes in played.values())
    assert played["oracle"]["regret"].max() == 0
    scores = [outcomes["score"].mean() for outcomes in played.values()]
    assert scores == sorted(scores)
    if reward == "ladder":
        rungs = 10.0 * played["oracle"]["beat_any_baseline"] + 10.0 * played["oracle"]["beat_best_baseline"]
        np.testing.assert_array_equal(played["oracle"]["score"], rungs)


def test_fitted_baselines_look_only_at_training_texts(corpus, monkeypatch):
    game, asked = spec_of("Compression-v0").make_game({"corpus": corpus, "split": "test"}, 1), set()
    all_sizes = game.pool.all_sizes
    monkeypatch.setattr(game.pool, "all_sizes", lambda texts: asked.update(texts) or all_sizes(texts))
    BASELINES["best_constant"](game), BASELINES["best_per_budget"](game)
    assert asked == set(game.pool.texts_in("train"))


@pytest.mark.parametrize("source", ["built-in", "essays"])
def test_splits_and_primers_share_no_file(source, request):
    pool = load_pool(None if source == "built-in" else request.getfixturevalue("shared_data") / "essays")
    files = [{pool.documents[text].digest for text in pool.texts_in(split)} for split in SPLITS]
    assert sum(map(len, files)) == len(set.union(*files))
    assert min(map(len, files)) > 20
    primer = pool.pipelines._primers[1]
    sources = {
        d.digest
        for d in pool.corpus.documents
        if any(primer[i : i + 300] in d.data for i in range(0, 16000, 500))
    }
    assert sources
    assert not sources & set.union(*files)


def test_files_as_users_save_them_give_the_same_corpus(corpus, tmp_path):
    for path in corpus.iterdir():
        (tmp_path / path.name.upper()).write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    (tmp_path / "empty.txt").touch()
    (tmp_path / ".DS_Store").write_bytes(b"\0\xff")
    (tmp_path / "copies").mkdir()
    shutil.copy(corpus / "essay-0.txt", tmp_path / "copies")
    assert load_corpus(tmp_path).fingerprint == load_corpus(corpus).fingerprint
    (tmp_path / "new.txt").write_text("Ünïcödé 日本語")
    assert load_corpus(tmp_path).fingerprint != load_corpus(corpus).fingerprint
    game = spec_of("Compression-v0").make_game({"corpus": tmp_path, "split": "all"}, 200)
    assert np.isfinite(play_once(game, random_player(game), 0)["score"]).all()
    assert np.isfinite(game.observations).all()


@pytest.mark.parametrize(
    ("files", "split", "cause"),
    [
        (None, "train", "does not exist"),
        ({}, "train", "has no text"),
        ({"a.txt": b" \n"}, "train", "has no text"),
        ({"a.txt": b"text", "photo.txt": b"\x89PNG"}, "train", "photo.txt is not UTF-8 text"),
        ({"a.txt": b"a\0b"}, "train", "a.txt is not UTF-8 text"),
        ({"a.txt": b"text"}, "test", "test split .* is empty"),
        ({"a.txt": b"text"}, "tset", "split: Input should be"),
    ],
)
def test_a_bad_corpus_names_its_cause(tmp_path, files, split, cause):
    for name, content in (files or {}).items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        make("Compression-v0", corpus=tmp_path / "absent" if files is None else tmp_path, split=split)


def test_reset_can_pick_an_essay(corpus):
    env = make("Compression-v0", corpus=corpus, split="test")
    name = env.game.pool.corpus.splits["test"][0].name
    for _ in range(10):
        env.reset(options={"essay": name})
        assert env.game.pool.documents[env.game.slots["text"][0]].name == name
    with pytest.raises(InputError, match="unknown essay 'nope'"):
        env.reset(options={"essay": "nope"})


def test_an_unwritable_cache_only_costs_time(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("RLLIB_ENVS_CACHE", str(corpus / "essay-0.txt" / "cache"))
    env = make("Compression-v0", corpus=shutil.copytree(corpus, tmp_path / "texts"))
    assert episode(env, [DEFLATE])["valid"]


def test_a_linked_subfolder_is_read_and_a_loop_is_not(corpus, tmp_path):
    (tmp_path / "linked").symlink_to(corpus), (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "Thumbs.db").write_bytes(b"\xff\xfe")
    assert load_corpus(tmp_path).fingerprint == load_corpus(corpus).fingerprint
    (tmp_path / "gone").symlink_to(tmp_path / "absent")
    with pytest.raises(InputError, match="gone is a link to something that does not exist"):
        load_corpus(tmp_path)


def test_fewer_excerpts_shrink_every_split_and_what_is_measured():
    whole, few = (spec_of("Compression-v0").make_game(each, 1) for each in ({}, {"excerpts": 100}))
    for split, count in {"train": 64, "validation": 12, "test": 24}.items():
        assert few.texts_in(split).tolist() == whole.texts_in(split)[:count].tolist()
    assert few.preparation()[0] == 100
