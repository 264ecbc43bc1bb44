"""The WebShop envs."""

from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Protocol, Task

_MEANINGS = {
    "task_score": "How well the purchase meets the instruction, from 0 to 1. Buying nothing scores 0.",
    "won": "Whether the score is 1.",
    "bought": "Whether anything was bought.",
    "attribute_score": "The share of the wanted attributes that the purchase has.",
    "option_score": "The share of the wanted options that were chosen.",
    "price_score": "1 if the price is within the cap, and 0 if not.",
    "type_score": "How like the wanted product the purchase is: 1, 0.5, 0.1 or 0.",
    "invalid_actions": "The actions that did nothing on their page.",
    "steps": "The searches and clicks that were made.",
    "catalogue": "Whether the products are generated or your own.",
}


_HERE = __package__
_METRICS = tuple(map(Metric, ("task_score", "won", "bought", "steps")))
_PUBLISHED = {"rules": "original", "goals": "synthetic", "max_steps": 15}
_UNSEEN_PRODUCTS = Protocol(
    selects={"split": "test", "split_by": "product"},
    arguments=_PUBLISHED | {"sampling": "product", "price_seed": 0, "shuffle_seed": 233},
    trained_with={"split": "train", "split_by": "product"},
    note=f"{_HERE}.protocols:unseen_products",
)
_VERL_AGENT = Protocol(
    selects={
        "split": "test",
        "split_by": "goal",
        "sampling": "verl-agent",
        "price_seed": 1000,
        "shuffle_seed": 1000,
    },
    arguments=_PUBLISHED | {"observation_mode": "prompt", "history": 2, "show_attrs": False},
    episodes=256,
    sampling={"temperature": 0.4, "max_tokens": 512},
    note=f"{_HERE}.protocols:verl_agent",
)

_CANDIDATES = EnvSpec(
    id="WebShop-v0",
    summary="Pick a product and its options from candidates",
    arguments=f"{_HERE}.session:ShopArguments",
    game=f"{_HERE}.game:WebShop",
    roles={"buyer": "task_score"},
    metrics=_METRICS,
    bound=1.0,
    final_arguments={"split": "test"},
    final_episodes=4000,
    protocols={"unseen-products": _UNSEEN_PRODUCTS},
    baselines=f"{_HERE}.baselines:BASELINES",
    module="rllib_envs.rllib.modules.candidates:CandidateModule",
    default_preset="webshop",
    meanings=_MEANINGS,
    ending=f"{_HERE}.reporting:ending",
    narrate=f"{_HERE}.reporting:narrate",
    charts=f"{_HERE}.reporting:charts",
    play=f"{_HERE}.play:Customer",
)
_PAGES = EnvSpec(
    id="WebShopText-v0",
    summary="Search and click through the original's pages",
    arguments=f"{_HERE}.text_env:TextArguments",
    env=f"{_HERE}.text_env:WebShopTextEnv",
    is_text=True,
    roles=_CANDIDATES.roles,
    metrics=(*_METRICS, Metric("invalid_actions")),
    bound=1.0,
    final_arguments={"split": "test", "max_steps": 15, "sampling": "uniform", "observation_mode": "prompt"},
    protocols={"unseen-products": _UNSEEN_PRODUCTS, "verl-agent": _VERL_AGENT},
    baselines=f"{_HERE}.baselines:TEXT_BASELINES",
    charts=_CANDIDATES.charts,
    play=_CANDIDATES.play,
    served=f"{_HERE}.text_env:SERVED",
    numeric_form=f"{_HERE}.text_env:InNumbers",
    won="won",
    meanings=_MEANINGS,
    ending=f"{_HERE}.reporting:ending",
)

TASK = Task(
    name="webshop",
    envs=(_CANDIDATES, _PAGES),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.webshop:WebShopMetrics",
)
