"""Traces recorded from the original WebShop and from verl-agent."""

import gzip
import json

import numpy as np
import pytest

from rllib_envs import make
from rllib_envs.tasks.webshop import reward
from rllib_envs.tasks.webshop.analyzer import analyse
from rllib_envs.tasks.webshop.baselines import best_purchase
from rllib_envs.tasks.webshop.catalogue import open_catalogue
from rllib_envs.tasks.webshop.goals import Goal
from rllib_envs.tasks.webshop.session import Session
from rllib_envs.webshop import build_webshop_envs

CONFIGS = {
    "synthetic": {},
    "human": {"goals": "human"},
    "verl_seed0": {"shuffle_seed": 0},
    "verl_seed1000": {"price_seed": 1000, "shuffle_seed": 1000},
}


@pytest.fixture(scope="module")
def data(shared_data):
    return shared_data / "webshop"


@pytest.fixture(scope="module")
def products(data):
    catalogue = open_catalogue(data)
    return {product.asin: product for product in map(catalogue.product, range(catalogue.size))}


def golden(data, name):
    with gzip.open(data / "golden" / f"{name}.jsonl.gz") as file:
        records = [json.loads(line) for line in file]
    assert records
    return records


def test_token_lists(data, products):
    for record in golden(data, "analyzer"):
        assert analyse(products[record["asin"]].document) == record["tokens"]


def test_top_fifty(data):
    catalogue = open_catalogue(data)
    for record in golden(data, "search"):
        assert analyse(record["query"]) == record["tokens"]
        assert [catalogue.product(number).asin for number in catalogue.search(record["query"])] == record[
            "asins"
        ]


@pytest.mark.parametrize("config", CONFIGS)
def test_goal_order_and_prices(data, products, config):
    goals = make("WebShopText-v0", data=data, **CONFIGS[config]).goals
    assert (
        dict(zip(products, goals.prices, strict=True))
        == json.loads((data / "golden/prices.json").read_text())[config]
    )
    for record in golden(data, f"goals_{config}"):
        goal = goals[record["index"]]
        ours = (
            goal.product.asin,
            goal.instruction,
            goal.attributes,
            goal.options,
            goal.price_cap,
            pytest.approx(goal.weight),
        )
        assert ours == tuple(
            map(
                record.get,
                ("asin", "instruction_text", "attributes", "goal_options", "price_upper", "weight"),
            )
        )


def test_rewards(data, products):
    colors = open_catalogue(data).colors
    for record in golden(data, "rewards"):
        wanted = record["goal"]
        goal = Goal(
            0,
            products[wanted["asin"]],
            "",
            wanted["attributes"],
            wanted["goal_options"],
            wanted["price_upper"],
            1,
        )
        tests = reward.option_tests(goal, "original", colors)
        ours = reward.score(
            goal, tests, products[record["asin"]], record["options"].values(), record["price"]
        )
        assert ours == (record["reward"], record["parts"])


@pytest.mark.parametrize("mode", ["text", "text_rich"])
def test_episodes(data, mode):
    for record in golden(data, "episodes"):
        env = make(
            "WebShopText-v0",
            data=data,
            observation_mode=mode,
            show_attrs=record["show_attrs"],
            **CONFIGS[record["config"]],
        )
        page, info = env.reset(options={"goal": record["goal_index"]})
        assert (page, info["available_actions"]) == (
            record["reset"][mode],
            record["reset"]["available_actions"],
        )
        for step in record["steps"]:
            page, earned, bought, truncated, info = env.step(step["action"])
            assert (page, earned, bought, truncated) == (
                step[mode] or page,
                step["reward"],
                step["done"],
                False,
            )
            if bought:
                assert info["reward_parts"] == step["reward_parts"]
                break
            assert info["available_actions"] == step["available_actions"]


@pytest.mark.parametrize("seed", [0, 1000])
def test_the_drop_in_draws_verl_agents_goals(data, seed):
    files = {
        "file_path": str(data / "items_shuffle_1000.json.gz"),
        "attr_path": str(data / "items_ins_v2_1000.json"),
    }
    kwargs = files | {"observation_mode": "text", "num_products": None, "human_goals": False}
    envs, rng = (
        build_webshop_envs(seed, 3, 1, is_train=not seed, env_kwargs=kwargs),
        np.random.RandomState(seed),
    )
    recorded = {
        record["index"]: record["instruction_text"] for record in golden(data, f"goals_verl_seed{seed}")
    }
    assert envs.goal_idxs == (range(500) if seed else range(500, 6910))
    draws = [(rng.choice(envs.goal_idxs, 3, replace=False)[0], envs.reset()[0][0]) for _ in range(12)]
    known = [recorded[index] in page for index, page in draws if index in recorded]
    assert len(known) > 3 and all(known)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("goals", "rules", "unwinnable"),
    [("synthetic", "original", 458), ("synthetic", "fixed", 0), ("human", "fixed", 0)],
)
def test_only_the_fixed_rules_let_every_goal_be_won(data, goals, rules, unwinnable):
    env = make("WebShopText-v0", data=data, goals=goals, rules=rules)
    sessions = (Session(env.goals, index, env.arguments) for index in range(env.goals.size))
    assert sum(best_purchase(session, session.goal.number)[0] < 1 for session in sessions) == unwinnable


@pytest.mark.parametrize(
    ("wanted", "chosen"), [({"size": "x-large"}, "large"), (["navy blue"], "light blue")]
)
def test_the_fixed_rules_tell_near_misses_apart(data, products, wanted, chosen):
    product = next(iter(products.values()))._replace(options={"color": ["navy blue", "light blue"]})
    goal = make("WebShopText-v0", data=data).goals[0]._replace(product=product, options=wanted)
    met = [reward.option_tests(goal, rules, ("blue",))[0](chosen) for rules in ("original", "fixed")]
    assert met == [True, False]
