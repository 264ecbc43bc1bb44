"""The one table of env ids. Entries name their code as strings, so that nothing loads until it is used."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from rllib_envs.core.settings import Settings
from rllib_envs.utils.errors import InputError, unknown

if TYPE_CHECKING:
    from rllib_envs.core.game import Game

_PREFIX = "rllib_envs:"
FOREIGN = "outcome"  # the group of envs whose rules are not ours


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    id: str
    summary: str
    group: str  # where its metrics appear in results
    headline: str  # the outcome that `result["score"]` follows
    shown: tuple[str, ...]  # the outcomes that progress lines and tables show
    ceiling: float | None = None  # the headline's bound; by default, the headline plus the regret
    final_arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # for a run's last word
    final_episodes: int = 20_000
    multi_agent: bool = False
    arguments: str
    game: str = ""  # a numeric env's, for which the adapters are shared
    env_class: str = ""  # any other env's
    is_text: bool = False
    module: str = ""  # an RLModule, if it needs one of its own
    baselines: str = ""
    default_preset: str = ""  # what the bare id trains
    won: str = ""  # the outcome that a grouped rollout reports as a win
    narrator: str = ""  # puts a numeric env's episodes in words
    pictures: str = ""  # draws on what outcomes do not hold

    def frozen(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Checked, with paths absolute and scenarios frozen, so that RLlib cannot merge one into another."""
        parsed = self.parse(arguments)
        return {name: getattr(parsed, name) for name in parsed.model_fields_set}

    def load(self, name: str) -> Any:
        return resolve_name(f"rllib_envs.{name}")

    def parse(self, arguments: Mapping[str, Any]) -> Settings:
        parsed: Settings = self.load(self.arguments).parse(arguments, self.id)
        for name, need in parsed.idle_arguments().items():
            raise InputError(f"{self.id}: {name} has no effect without {need}")
        return parsed

    def ranges(self, arguments: Mapping[str, Any]) -> Mapping[str, tuple[float, float]]:
        return self.parse(arguments).outcome_ranges() if self.arguments else {}

    def require_game(self) -> None:
        if self.group == "replay":
            raise InputError(
                "PPO learns nothing on a replay env, since actions have no effect; use replay-bc or replay-marwil"
            )
        if not self.game:
            raise InputError(f"{self.id} is not a numeric env, so PPO cannot train on it; use eval --policy")

    def make_game(self, arguments: Mapping[str, Any], size: int) -> "Game":
        self.require_game()
        game: Game = self.load(self.game)(self.parse(arguments), size)
        return game


def foreign_entry(name: str, summary: str = "", arguments: str = "", env_class: str = "") -> Entry:
    return Entry(
        id=name,
        summary=summary,
        arguments=arguments,
        env_class=env_class,
        group=FOREIGN,
        headline="episode_return",
        shown=("episode_return",),
        final_episodes=200,
        baselines="adapters.user_env:BASELINES",
    )


ENTRIES = {
    entry.id: entry
    for entry in (
        Entry(
            id="Negotiation-v0",
            default_preset="negotiation-single",
            summary="A buyer bargains with a scripted supplier",
            group="negotiation",
            headline="grade",
            shown=("grade", "deal", "deal_price", "regret"),
            arguments="tasks.negotiation.games:NegotiationArguments",
            game="tasks.negotiation.games:Negotiation",
            baselines="tasks.negotiation.baselines:BASELINES",
            narrator="tasks.negotiation.narration:narrate",
            pictures="tasks.negotiation.narration:pictures",
        ),
        Entry(
            id="NegotiationDuel-v0",
            default_preset="negotiation-duel",
            summary="Buyer and supplier both learn",
            group="negotiation",
            headline="welfare",
            shown=("welfare", "deal", "deal_price", "grade", "supplier_utility"),
            ceiling=1.0,
            multi_agent=True,
            arguments="tasks.negotiation.games:TaskArguments",
            game="tasks.negotiation.games:Duel",
            baselines="tasks.negotiation.baselines:DUEL_BASELINES",
            narrator="tasks.negotiation.narration:narrate",
            pictures="tasks.negotiation.narration:pictures",
        ),
        Entry(
            id="Compression-v0",
            default_preset="compression",
            summary="Choose a compression pipeline within a budget",
            group="compression",
            headline="score",
            shown=("score", "compression_ratio", "beat_any_baseline", "beat_best_baseline"),
            final_arguments={"split": "test", "regret": True},
            arguments="tasks.compression.game:CompressionArguments",
            game="tasks.compression.game:Compression",
            baselines="tasks.compression.baselines:BASELINES",
            narrator="tasks.compression.narration:narrate",
        ),
        Entry(
            id="WebShop-v0",
            default_preset="webshop",
            summary="Pick a product and its options from candidates",
            group="webshop",
            headline="task_score",
            shown=("task_score", "won", "bought", "steps"),
            ceiling=1.0,
            final_arguments={"split": "test"},
            final_episodes=4000,
            module="rllib.modules.candidates:CandidateModule",
            arguments="tasks.webshop.session:ShopArguments",
            game="tasks.webshop.game:WebShop",
            baselines="tasks.webshop.baselines:BASELINES",
            narrator="tasks.webshop.narration:narrate",
        ),
        Entry(
            id="WebShopText-v0",
            summary="Search and click through the original's pages",
            group="webshop",
            headline="task_score",
            shown=("task_score", "won", "bought", "steps", "invalid_actions"),
            ceiling=1.0,
            final_arguments={
                "split": "test",
                "max_steps": 15,
                "sampling": "uniform",
                "observation_mode": "prompt",
            },
            arguments="tasks.webshop.text_env:TextArguments",
            is_text=True,
            final_episodes=100,
            env_class="tasks.webshop.text_env:WebShopTextEnv",
            won="won",
            baselines="tasks.webshop.baselines:TEXT_BASELINES",
        ),
        Entry(
            id="NegotiationText-v0",
            summary="A buyer bargains in words",
            group="negotiation",
            headline="grade",
            shown=("grade", "deal", "deal_price", "regret", "invalid_actions"),
            arguments="tasks.negotiation.table:TextArguments",
            is_text=True,
            final_episodes=100,
            env_class="tasks.negotiation.text_env:NegotiationTextEnv",
            won="deal",
            baselines="tasks.negotiation.baselines:TEXT_BASELINES",
        ),
        Entry(
            id="NegotiationDuelText-v0",
            summary="Buyer and supplier both write",
            group="negotiation",
            headline="welfare",
            shown=("welfare", "deal", "grade", "supplier_utility", "invalid_actions"),
            ceiling=1.0,
            multi_agent=True,
            arguments="tasks.negotiation.table:TextArguments",
            is_text=True,
            final_episodes=100,
            env_class="tasks.negotiation.duel_text_env:NegotiationDuelTextEnv",
            baselines="tasks.negotiation.baselines:DUEL_TEXT_BASELINES",
        ),
        *(
            Entry(
                id=f"CompressionCode-{version}",
                summary=summary,
                group="compression",
                headline="score",
                shown=(
                    "score",
                    "compression_ratio",
                    "beat_any_baseline",
                    "beat_best_baseline",
                    "invalid_attempts",
                ),
                final_arguments={"split": "test", "max_attempts": 5},
                arguments=f"tasks.compression.code_env:{arguments}",
                is_text=True,
                final_episodes=100,
                env_class="tasks.compression.code_env:CompressionCodeEnv",
                won="beat_best_baseline",
                baselines="tasks.compression.submissions:BASELINES",
            )
            for version, arguments, summary in (
                ("v0", "CodeArguments", "Write a compressor in Python"),
                ("v1", "HiddenEssayArguments", "The same, paid on a hidden essay alone"),
            )
        ),
        *(
            Entry(
                id=f"Replay{kind}-v0",
                summary=summary,
                group="replay",
                headline="action_agreement",
                shown=("action_agreement", "action_error", "recorded_return"),
                multi_agent=bool(kind),
                default_preset="" if kind else "replay-marwil",
                arguments="adapters.datasets.arguments:DatasetArguments",
                env_class=f"tasks.replay.{module}:Replay{kind}Env",
            )
            for kind, module, summary in (
                ("", "env", "Recorded episodes, whatever the action"),
                ("MultiAgent", "multi_agent_env", "The same, for several agents"),
            )
        ),
        foreign_entry(
            "OpenEnv-v0",
            "Any OpenEnv server or class",
            "openenv.bridge:BridgeArguments",
            "openenv.bridge:Bridge",
        ),
    )
}
ENV_IDS = tuple(ENTRIES)


def find_entry(env: object) -> Entry | None:
    """The entry for an id, with or without the `rllib_envs:` that makes Gymnasium import this package."""
    return ENTRIES.get(env.removeprefix(_PREFIX)) if isinstance(env, str) else None


def is_foreign(name: str) -> bool:
    """Whether this could be a user's env: a Gymnasium id that is not ours, or `module:name`."""
    return (":" in name or name in gym.registry) and not name.startswith(_PREFIX) and name not in ENTRIES


def unknown_env(kind: str, name: str, known: Iterable[str]) -> InputError:
    hint = (
        f" (for a Gymnasium id that a module registers, write module:{name})"
        if re.search(r"-v\d+$", name)
        else ""
    )
    return InputError(f"{unknown(kind, name, known)}{hint}")


def entry_of(env_id: str) -> Entry:
    entry = find_entry(env_id)
    if entry is None:
        raise unknown("env", env_id, ENTRIES)
    return entry


def single_agent_text_entry(env_id: str) -> Entry:
    entry = entry_of(env_id)
    if not entry.is_text or entry.multi_agent:
        choices = ", ".join(e.id for e in ENTRIES.values() if e.is_text and not e.multi_agent)
        raise InputError(f"{entry.id} is not a single-agent text env; choose from {choices}")
    return entry


def importing_id(env_id: str) -> str:
    """The form of an id that works in any process, with nothing registered or imported beforehand."""
    return _PREFIX + entry_of(env_id).id


def make(env_id: str, /, **arguments: Any) -> Any:
    """Build one env, with no wrappers. Multi-agent ids give an RLlib `MultiAgentEnv`."""
    entry = entry_of(env_id)
    if entry.env_class:
        render_mode = arguments.pop("render_mode", None)
        env = entry.load(entry.env_class)(entry.parse(arguments))
        env.render_mode = render_mode
        return env
    face = entry.load("adapters.multi_agent:TurnEnv" if entry.multi_agent else "adapters.gym_envs:GameEnv")
    return face(entry.make_game(_without_render_mode(arguments), 1))


def make_vector(env_id: str, /, num_envs: int = 1, **arguments: Any) -> Any:
    entry = entry_of(env_id)
    return entry.load("adapters.gym_envs:GameVectorEnv")(
        entry.make_game(_without_render_mode(arguments), num_envs)
    )


def _without_render_mode(arguments: dict[str, Any]) -> dict[str, Any]:
    # Gymnasium's tools pass `render_mode=None` to envs that do not render.
    return {key: value for key, value in arguments.items() if (key, value is None) != ("render_mode", True)}


def _create_for_rllib(env_id: str, env_config: Any) -> Any:
    # RLlib asks for the vector entry point by adding `num_envs`.
    env = (make_vector if "num_envs" in env_config else make)(env_id, **env_config)
    if hasattr(env, "shard") and getattr(env_config, "worker_index", None):
        env.shard.narrow(
            env_config.worker_index - 1, env_config.num_workers
        )  # ReplayMetrics also parts the copies
    return env


def is_our_creator(creator: object) -> bool:
    return getattr(creator, "func", None) is _create_for_rllib


def register() -> None:
    """Register every id with Tune. Tune forgets names at `ray.shutdown()`, so this can be repeated."""
    from ray.tune import register_env

    for env_id in ENTRIES:
        register_env(env_id, functools.partial(_create_for_rllib, env_id))


def register_with_gymnasium() -> None:
    for entry in ENTRIES.values():
        gym.register(
            entry.id,
            entry_point=functools.partial(make, entry.id),
            vector_entry_point=functools.partial(make_vector, entry.id) if entry.game else None,
            # The envs enforce the order of calls themselves, and Gymnasium's wrappers reject several agents.
            order_enforce=False,
            disable_env_checker=True,
        )
