import concurrent.futures
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import command, python

from rllib_envs import InputError, make
from rllib_envs.core.episodes import play_once
from rllib_envs.registry import spec_of
from rllib_envs.tasks.webshop.actions import read_action
from rllib_envs.tasks.webshop.baselines import BASELINES, TEXT_BASELINES
from rllib_envs.tasks.webshop.generated import write_catalogue
from rllib_envs.text.errors import InvalidReply
from rllib_envs.webshop import build_webshop_envs

PRODUCTS, ATTRIBUTES = "items_shuffle_generated.json", "items_ins_v2_generated.json"
PIECES = [
    "search[",
    "click[",
    "]",
    "[",
    "\n",
    "<a> ",
    "<c>",
    "<q> ",
    "<r>",
    "shoes",
    "next >",
    "< prev",
    "buy now",
    "\ud800",
]
fragments = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=6).map("".join)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    write_catalogue(tmp_path / "data", 60)
    return tmp_path / "data"


def edit_products(data, change):
    products = json.loads((data / PRODUCTS).read_text())
    change(products)
    (data / PRODUCTS).write_text(json.dumps(products))


def shop_with(env, baseline, **reset):
    player, done = TEXT_BASELINES[baseline](env), False
    env.reset(**reset)
    while not done:
        _, reward, done, _, info = env.step(player(env))
    return reward, info


@given(
    st.lists(fragments | st.integers(0, 12), max_size=12), st.sampled_from(["text", "text_rich", "prompt"])
)
def test_any_string_is_a_safe_action(actions, mode):
    env = make("WebShopText-v0", observation_mode=mode, show_attrs=True)
    _, info = env.reset(seed=0)
    for action in ["search[slim fit]", *actions]:
        clickables = info["available_actions"]["clickables"]
        page, reward, done, _, info = env.step(
            action if isinstance(action, str) else f"click[{clickables[action % len(clickables)]}]"
        )
        assert page == env.render() and 0 <= reward <= 1
        if done:
            break


@given(fragments)
def test_actions_parse_as_the_originals_pattern_does(action):
    match = re.match(r"(.+)\[(.+)\]", action)
    if match and match[1] in ("search", "click"):
        assert read_action(action, as_original=True) == (match[1], match[2].lower())
    else:
        with pytest.raises(InvalidReply):
            read_action(action, as_original=True)


def test_tags_and_mappings_are_actions_too_and_steps_run_out():
    env = make("WebShopText-v0", max_steps=3)
    env.reset(seed=0)
    replies = [
        "search[shoes]",
        "<think>hm</think>\n<ACTION>search[Shoes]</ACTION>",
        {"action": "search", "argument": "shoes"},
    ]
    steps = [env.step(reply) for reply in replies]
    assert len({step[0] for step in steps}) == 1
    assert [step[3] for step in steps] == [False, False, True]
    assert steps[-1][4]["outcome"]["catalogue"] == "generated"


def test_the_win_reward_pays_ten_or_nothing():
    env = make("WebShopText-v0", reward="win", rules="fixed")
    results = [shop_with(env, "named_options", seed=seed) for seed in range(30)]
    assert {(reward, info["won"], info["task_score"] == 1) for reward, info in results} == {
        (10, True, True),
        (0, False, False),
    }


@pytest.mark.parametrize(
    ("pricing", "prices"),
    [
        *((written, [19.99]) for written in ("$19.99", "19.99", 19.99, "USD 19.99", "19,99 $", "$19,99")),
        ("$1,299.00", [1299]),
        ("$1.299,50", [1299.5]),
        ("10 - 20", [10, 20]),
        ("$10.50$20", [10.5, 20]),
        (None, [100]),
        *((written, None) for written in ("€7.50", "free", "-$5", "$12,50 each", True)),
    ],
)
def test_a_price_is_read_or_refused(data, pricing, prices):
    edit_products(data, lambda products: products[0].update(pricing=pricing))
    if prices is None:
        with pytest.raises(InputError, match=r"product 0 .* cannot read the price"):
            make("WebShopText-v0", data=data)
    else:
        assert make("WebShopText-v0", data=data).goals.catalogue.product(0).prices == prices


def test_products_that_the_original_skips_are_reported(data, caplog):
    edit_products(
        data, lambda products: products.extend([products[0], products[0] | {"asin": "ELEVEN-LONG"}])
    )
    assert make("WebShopText-v0", data=data).goals.catalogue.size == 60
    assert "1 left out, whose asin repeats" in caplog.text and "such as 'ELEVEN-LONG'" in caplog.text


def test_splits_by_product_share_none():
    import hashlib

    goals = make("WebShopText-v0").goals
    buckets = {
        split: {
            int(hashlib.sha256(goals[i].product.asin.encode()).hexdigest(), 16) % 10
            for i in goals.split(split, "product")
        }
        for split in ("test", "validation", "train")
    }
    assert buckets == {"test": {0, 1}, "validation": {2}, "train": set(range(3, 10))}
    assert (goals.split("test", "goal"), goals.split("train", "goal")) == (range(500), range(500, goals.size))


@pytest.mark.parametrize("sampling", ["weight", "product"])
def test_goals_are_drawn_by_their_own_weight(data, sampling):
    goals = make("WebShopText-v0", data=data).goals
    drawn = [goals.draw("all", "goal", sampling, fraction) for fraction in (np.arange(20_000) + 0.5) / 20_000]
    owners = [goals[index].number for index in range(goals.size)]
    weights = np.array(
        [goals[i].weight if sampling == "weight" else 1 / owners.count(owners[i]) for i in range(goals.size)]
    )
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, weights / weights.sum(), atol=1e-4)


def test_under_fixed_rules_a_value_in_two_groups_can_be_chosen_in_both(data):
    options = {"A": [{"value": "red"}, {"value": "Buy Now"}], "B": [{"value": "red"}, {"value": "blue"}]}
    edit_products(
        data, lambda products: [product.update(customization_options=options) for product in products]
    )
    env = make("WebShopText-v0", data=data, rules="fixed", split="all")
    assert all(shop_with(env, "oracle", options={"goal": goal})[1]["won"] for goal in range(30))


def test_both_faces_score_the_baselines_alike_and_in_order():
    game, env, means = spec_of("WebShop-v0").make_game({}, 1), make("WebShopText-v0"), []
    for name, baseline in ((name, BASELINES[name]) for name in TEXT_BASELINES):
        scores = []
        for goal in range(40):
            game.reset({"goal": goal})
            player = baseline(game)
            while not game.slots["done"][0]:
                game.step(player(game))
            scores.append(game.outcomes["task_score"][0])
            assert scores[-1] == shop_with(env, name, options={"goal": goal})[0]
        means.append(np.mean(scores))
    assert means == sorted(set(means))


def test_features_ignore_what_the_shopper_cannot_see(data):
    def observed():
        game = spec_of("WebShop-v0").make_game({"data": data, "split": "all", "sampling": "uniform"}, 20)
        game.seed(0)
        game.reset()
        first = game.observations.copy()
        game.step(np.ones((20, 1), np.int64))
        return first, game.observations

    before, tagged = observed(), json.loads((data / ATTRIBUTES).read_text())
    (data / ATTRIBUTES).write_text(
        json.dumps(
            {
                asin: spec | {"attributes": [], "instruction_attributes": ["x"]}
                for asin, spec in tagged.items()
            }
        )
    )
    edit_products(
        data,
        lambda products: [product.update(query="", product_category="", category="") for product in products],
    )
    np.testing.assert_array_equal(observed(), before)


def test_a_masked_choice_uses_a_step():
    outcomes = play_once(spec_of("WebShop-v0").make_game({}, 2), lambda _: np.array([[63], [-1]]), 0)
    assert outcomes["invalid_actions"].tolist() == outcomes["steps"].tolist() == [15, 15]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: (data / PRODUCTS).unlink(), "must hold one items_shuffle"),
        (lambda data: (data / ATTRIBUTES).unlink(), f"lacks the attributes file, {ATTRIBUTES}"),
        (lambda data: os.truncate(data / PRODUCTS, 9000), f"{PRODUCTS}; it is truncated"),
        (lambda data: os.truncate(data / ATTRIBUTES, 90), f"{ATTRIBUTES}; it is truncated"),
        (lambda data: (data / PRODUCTS).write_text("{}"), "holds no products"),
        (
            lambda data: edit_products(data, lambda all_: all_[7].pop("pricing")),
            r"product 7 \(G000000007\) lacks the key 'pricing'",
        ),
        (
            lambda data: edit_products(data, lambda all_: all_[7].update(name=None)),
            "product 7 .* must be text",
        ),
    ],
)
def test_bad_data_names_its_cause(data, damage, cause):
    damage(data)
    with pytest.raises(InputError, match=cause):
        make("WebShopText-v0", data=data)


@pytest.mark.parametrize("env_id", ["WebShop-v0", "WebShopText-v0"])
@pytest.mark.parametrize("index", [-1, 10**9, "3"])
def test_a_goal_out_of_range_is_named(env_id, index):
    with pytest.raises(InputError, match="out of range"):
        make(env_id).reset(options={"goal": index})


def test_gzip_a_byte_order_mark_and_capitals_give_the_same_shop(data):
    before = make("WebShopText-v0", data=data).goals[3]
    (data / f"{PRODUCTS}.gz".upper()).write_bytes(
        gzip.compress((data / PRODUCTS).read_text().encode("utf-8-sig"))
    )
    (data / PRODUCTS).unlink()
    assert make("WebShopText-v0", data=data).goals[3] == before


def test_a_source_changed_in_place_is_indexed_again(data):
    name = make("WebShopText-v0", data=data).goals.catalogue.product(0).name
    stamp = (data / PRODUCTS).stat()
    time.sleep(0.02)
    (data / PRODUCTS).write_text((data / PRODUCTS).read_text().replace(name, "Q" * len(name)))
    os.utime(data / PRODUCTS, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert make("WebShopText-v0", data=data).goals.catalogue.search("q" * len(name)) == [0]


def test_unchanged_content_keeps_its_index(data, tmp_path):
    def index(folder):
        return make("WebShopText-v0", data=folder).goals.catalogue.folder

    first = index(data)
    (data / PRODUCTS).chmod(0o600)
    assert index(data) == first == index(shutil.copytree(data, tmp_path / "copy"))


@pytest.mark.parametrize("price", ["CA$19.99", "R$ 20", "$20 AUD", "$1.2k", "2 for $5"])
def test_a_price_that_is_not_plain_dollars_is_refused(data, price):
    first, *rest = json.loads((data / PRODUCTS).read_text())
    (data / PRODUCTS).write_text(json.dumps([first | {"pricing": price}, *rest]))
    with pytest.raises(InputError, match=r"product 0 .* cannot read the price"):
        make("WebShopText-v0", data=data)


def test_attributes_in_one_string_are_not_read_letter_by_letter(data):
    (path,) = data.glob("items_ins*")
    path.write_text(json.dumps({"G000000000": {"attributes": "slim fit, machine wash"}}))
    with pytest.raises(InputError, match="attributes must be a list"):
        make("WebShopText-v0", data=data)


@pytest.mark.slow
def test_a_killed_build_and_two_builders_at_once_give_the_right_index(data, tmp_path, monkeypatch):
    search = f"print(rllib_envs.make('WebShopText-v0', data={str(data)!r}).goals.catalogue.search('slim fit shoes'))"
    expected = make("WebShopText-v0", data=data).goals.catalogue.search("slim fit shoes")
    monkeypatch.setenv("RLLIB_ENVS_CACHE", str(tmp_path / "cache"))
    dying = "import os, numpy, rllib_envs; numpy.save = lambda *_: os.kill(os.getpid(), 9);" + search
    assert subprocess.run([sys.executable, "-c", dying]).returncode == -9
    assert list((tmp_path / "cache/built").glob("*.unfinished"))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        assert list(threads.map(python, ["import rllib_envs;" + search] * 2)) == [f"{expected}\n"] * 2
    assert len(list((tmp_path / "cache/built").glob("*/"))) == 1


def shop_in_groups(**arguments):
    envs = build_webshop_envs(3, 2, 3, **arguments)
    pages, infos = envs.reset()
    record = [pages, envs.step([f"search[{info['observation']['instruction']}]" for info in infos])]
    record.append(
        envs.step([f"click[{info['available_actions']['clickables'][2]}]" for info in record[-1][3]])
    )
    record += [envs.step(["click[buy now]"] * 6), envs.step(["click[buy now]"] * 6), envs.render(env_idx=5)]
    with pytest.raises(ValueError, match="expected 6 actions"):
        envs.step([""])
    envs.close(), envs.close()
    return record


def test_groups_share_a_goal_and_a_purchase_resets_silently():
    pages, _, _, (receipts, rewards, dones, infos), after, _ = shop_in_groups(split_by="product")
    assert len(set(pages[:3])) == len(set(pages[3:])) == 1 != len(set(pages))
    assert all(dones) and not any(after[2]) and receipts[0].startswith("Thank you")
    assert rewards == [10 * info["won"] for info in infos]
    assert infos[0]["available_actions"] == {"has_search_bar": True, "clickables": ["search"]}
    with pytest.raises(ValueError, match="group_n=1"):
        build_webshop_envs(0, 2, 2, is_train=False)


@pytest.mark.slow
def test_ray_actors_give_the_same_and_close_leaves_nothing_running():
    code = f"""
import json, psutil, ray, runpy
record = runpy.run_path({__file__!r})["shop_in_groups"](num_workers=2)
alive = psutil.wait_procs(psutil.Process().children(recursive=True), 10)[1]
print(json.dumps([record, ray.is_initialized(), len(alive)]))"""
    assert python(code).splitlines()[-1] == json.dumps([shop_in_groups(), False, 0])


def test_a_person_can_shop():
    output = command(
        "play", "WebShopText-v0", "--seed", 0, input="<c> beauty\nnext >\n< prev\nclick[nope]\nquit\n"
    ).stdout
    assert "Page 2" in output and "nothing of that name" in output


def test_the_brief_grammar_chooses_once_from_each_group_of_options():
    env = make("WebShopText-v0", observation_mode="brief").unwrapped
    env.reset(seed=0)
    for _ in range(2):  # the search, and the first result
        env.step(env.valid_replies()[0])
    groups = env.session.product.options
    assert groups
    for values in groups.values():
        assert env.valid_replies()[: len(values)] == tuple(f"click[{value}]" for value in values)
        env.step(env.valid_replies()[0])
    assert env.valid_replies() == ("click[buy now]", "click[< prev]")
