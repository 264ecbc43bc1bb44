"""Scores that compare: the official files alone, the two protocols, and a user's prompt."""

import ast
import json
import shutil

import pytest
from support import results_of

from rllib_envs import InputError, make
from rllib_envs.experiments import baseline, ppo_config
from rllib_envs.experiments.evaluation.result import protocol_notes
from rllib_envs.experiments.loading import load_experiment
from rllib_envs.tasks.webshop.baselines import TEXT_BASELINES
from rllib_envs.tasks.webshop.generated import write_catalogue
from rllib_envs.text import build_text_envs
from rllib_envs.webshop import build_webshop_envs

SHOP = "WebShopText-v0"


@pytest.fixture(scope="module")
def official(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("official")
    for name in ("items_shuffle_1000.json.gz", "items_ins_v2_1000.json"):
        shutil.copy(shared_data / "webshop" / name, folder)
    return folder


@pytest.mark.parametrize("script", ["first_result", "named_options"])
def test_the_official_files_alone_give_the_originals_score(official, shared_data, script):
    """With the original's colours and nouns, test_golden.py shows that every reward is the original's."""

    def scores(data):
        player = TEXT_BASELINES[script](env := make(SHOP, data=data))
        for goal in range(1000):
            env.reset(options={"goal": goal})
            while not (step := env.step(player(env)))[2]:
                pass
            yield step[1]

    ours, theirs = list(scores(official)), list(scores(shared_data / "webshop"))
    print(f"{script}: {sum(ours) / 1000:.4f} for {sum(theirs) / 1000:.4f}")
    assert sum(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / 1000 < 0.005
    assert [score == 1 for score in ours] == [score == 1 for score in theirs]


def first_pages(folder, **options):
    result = baseline(SHOP, "first_result", transcripts=folder / "log", **options)
    lines = sorted(results_of(folder, "log"), key=lambda line: line["episode"])
    return result, [line["steps"][0]["observation"] for line in lines]


def test_the_published_protocol_plays_what_the_drop_in_validates_on(official, tmp_path):
    result, pages = first_pages(tmp_path, protocol="verl-agent", overrides={"env_config.data": official})
    envs = build_webshop_envs(1000, 128, 1, False, {"data": official})
    drawn = [info["observation"]["instruction"] for _ in range(2) for info in envs.reset()[1]]
    assert all(f"\n{instruction}\n" in page for instruction, page in zip(drawn, pages, strict=True))
    assert result["env_config"].items() >= {"max_steps": 15, "history": 2}.items()
    assert protocol_notes(result) == [
        "Protocol: verl-agent. verl-agent's training plays 95 of its 256 validation goals, and the products of 246."
    ]


@pytest.mark.parametrize(
    ("protocol", "changes", "said"),
    [
        (None, {}, "Protocol: unseen-products. "),
        (None, {"max_steps": 8}, "Protocol: unseen-products, but with max_steps=8. "),
        (None, {"split_by": "goal"}, "Protocol: custom. "),
        (
            "Verl-Agent",
            {"history": 1},
            "Protocol: verl-agent, but with history=1, episodes=2. These are not the official",
        ),
    ],
)
def test_a_result_names_the_protocol_that_its_settings_follow(protocol, changes, said):
    overrides = {f"env_config.{key}": value for key, value in changes.items()}
    result = baseline(SHOP, "first_result", episodes=2, protocol=protocol, overrides=overrides)
    assert protocol_notes(result)[0].startswith(said)


@pytest.mark.slow
def test_a_model_samples_as_the_protocol_says_unless_told(tiny_model):
    short = {"episodes": 1, "overrides": {"env_config.max_steps": 1}, "max_tokens": 2}
    result = baseline(SHOP, f"hf:{tiny_model}", protocol="verl-agent", **short)
    assert result["trials"][0]["sampling"]["temperature"] == 0.4
    assert result["protocol"]["changes"] == {"max_steps": 1, "episodes": 1, "max_tokens": 2}


def test_a_protocol_that_cannot_be_followed_is_refused():
    with pytest.raises(InputError, match="did you mean 'verl-agent'"):
        baseline(SHOP, "oracle", protocol="verl_agent")
    with pytest.raises(InputError, match="has no protocols"):
        baseline("NegotiationText-v0", "oracle", protocol="verl-agent")
    with pytest.raises(InputError, match="split cannot be set"):
        baseline(SHOP, "oracle", protocol="unseen-products", overrides={"env_config.split": "train"})


@pytest.mark.parametrize(("split_by", "name"), [("product", "unseen-products"), (None, "custom")])
def test_a_checkpoint_that_trained_on_the_products_does_not_take_the_name(
    ray_cluster, tmp_path, split_by, name
):
    config = ppo_config("WebShop-v0").evaluation(evaluation_interval=None)
    config.env_config = {"split_by": split_by} if split_by else {}
    algorithm = config.build_algo()
    algorithm.save_to_path(tmp_path)
    algorithm.stop()
    assert baseline(SHOP, tmp_path, episodes=2)["protocol"]["name"] == name


def test_training_plays_no_product_of_the_default_evaluation(tmp_path):
    def products(envs):
        return {env.session.goal.number for _ in range(40) if envs.reset() for env in envs._workers[0].envs}

    first_pages(tmp_path)
    evaluated = {line["cluster"] for line in results_of(tmp_path, "log")}
    assert evaluated & products(build_webshop_envs(0, 16))  # as verl-agent's does, which the result says
    experiment = load_experiment("webshop-lm").env_config
    for envs in (
        build_webshop_envs(0, 16, split_by="product"),
        build_text_envs(SHOP, env_num=16),
        build_text_envs(SHOP, env_num=16, env_kwargs=experiment),
    ):
        assert len(trained := products(envs)) > 50 and not trained & evaluated


@pytest.mark.parametrize(
    ("action", "buys"),
    [
        ("click[buy now]", True),
        ("<think>x</think>click[buy now]", False),
        ("</think>\nclick[buy now]", False),
        ("<think>x</think><action>click[buy now]</action>", True),
    ],
)
def test_the_drop_in_reads_what_verl_agent_sends_as_the_original_does(action, buys):
    envs = build_webshop_envs()
    envs.reset()
    envs.step([f"click[{envs.step(['search[shoes]'])[3][0]['available_actions']['clickables'][2]}]"])
    assert envs.step([action])[2] == [buys]


def test_whatever_a_prompt_lists_can_be_clicked_as_written_and_shows(tmp_path):
    values = ['28" x 28"', "5' x 7\"", "it's", "café", "a\\b", "[2 pack", "x [new]", "two\nlines"]
    write_catalogue(tmp_path, 20)
    (path,) = tmp_path.glob("items_shuffle*")
    options = {"customization_options": {"Size": [{"value": value} for value in values]}}
    path.write_text(json.dumps([product | options for product in json.loads(path.read_text())]))
    env = make(SHOP, data=tmp_path, observation_mode="prompt", split="all")
    assert "['search']" in env.reset(seed=0)[0] and not env.step("click[search]")[4]["observation"]["error"]
    env.step("search[<c> beauty]")
    page = env.step(f"click[{env.session.clickables()[2]}]")[0]
    listed = ast.literal_eval(page.partition("Clickables: ")[2].partition("\n")[0])[-len(values) :]
    for form in (repr, lambda label: repr(label)[1:-1]):
        for value, label in zip(values, listed, strict=True):
            assert f"You have clicked {value}.\n" in env.step(f"<action>click[{form(label)}]</action>")[0]


def test_a_template_has_the_latest_steps_in_verl_agents_formats(tmp_path):
    later, first = tmp_path / "later.txt", tmp_path / "first.txt"
    later.write_text(
        "{{{current_step}}} after {history_length}\r\n{action_history}\r\n{current_observation}", "utf-8-sig"
    )
    first.write_text("{task_description}|{current_observation}|{available_actions}")
    env = make(SHOP, template=later, first_template=first, history=2)
    for _ in range(2):
        page, info = env.reset(seed=0)
        assert (
            page == f"{info['observation']['instruction']}|'Search'|'search[<your query>]',\n'click[search]',"
        )
        empty = "'Back to Search' [SEP] 'Page 1 (Total results: 0)' [SEP] 'Next >'"
        *_, page = (env.step(reply)[0] for reply in ("Hm.", "<action>Search[ZZZ]</action>", "click[x]"))
        assert page.splitlines() == [
            "{4} after 2",
            "[Observation 2: ''Search'', Action 2: 'search[zzz]']",
            f"[Observation 3: '{empty}', Action 3: 'click[x]']",
            empty,
        ]
    before = env.fingerprint()
    first.write_text("{current_observation}")
    assert make(SHOP, template=later, first_template=first).fingerprint() != before
    ours = make(SHOP, history=1)
    assert (
        "latest steps" not in ours.reset(seed=0)[0] and "Action 1: 'search[x]'" in ours.step("search[x]")[0]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{current_observaton}", "did you mean 'current_observation'"),
        ("{current_observation.__class__}", "unknown field"),
        ('{current_observation} {"a": 1}', "plain brace twice"),
        ("{current_observation", "plain brace twice"),
        ("Shop.", "would never show the page"),
    ],
)
def test_a_bad_template_names_its_cause(tmp_path, text, cause):
    (tmp_path / "prompt.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        make(SHOP, template=tmp_path / "prompt.txt")
