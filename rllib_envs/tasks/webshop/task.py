"""The WebShop envs."""

from pathlib import Path

from rllib_envs.core.task import EnvSpec, Metric, Task
from rllib_envs.tasks.webshop.meanings import MEANINGS

_HERE = __package__
_METRICS = tuple(map(Metric, ("task_score", "won", "bought", "steps")))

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
    baselines=f"{_HERE}.baselines:BASELINES",
    module="rllib_envs.rllib.modules.candidates:CandidateModule",
    default_preset="webshop",
    meanings=MEANINGS,
    ending=f"{_HERE}.narration:ending",
    narrate=f"{_HERE}.narration:narrate",
    charts=f"{_HERE}.charts:charts",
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
    baselines=f"{_HERE}.baselines:TEXT_BASELINES",
    charts=_CANDIDATES.charts,
    play=_CANDIDATES.play,
    served=f"{_HERE}.served:SERVED",
    numeric_form=f"{_HERE}.numeric_form:InNumbers",
    won="won",
    meanings=MEANINGS,
    ending=f"{_HERE}.narration:ending",
)

TASK = Task(
    name="webshop",
    envs=(_CANDIDATES, _PAGES),
    presets=Path(__file__).with_name("presets"),
    callback="rllib_envs.callbacks.webshop:WebShopMetrics",
)
