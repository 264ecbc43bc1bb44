"""What a plug-in declares. Code is named by string, so that listing tasks imports nothing heavy."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.imports import import_named

if TYPE_CHECKING:
    from rllib_envs.core import plugin
    from rllib_envs.core.game import Game
    from rllib_envs.core.outcomes import Ranges
    from rllib_envs.core.settings import Settings

_Code = TypeVar("_Code")
Ref: TypeAlias = str  # "package.module:name", loaded on first use
Lazy: TypeAlias = Ref | _Code  # the thing itself, or its name

RETURN = "episode_return"  # a metric of every env, whatever its outcome holds
AGAINST_RANDOM = "return_against_random"  # the headline of an env in which one agent's gain is another's loss
USER_TASK = "outcome"  # the task, and so the metrics group, of envs that no plug-in declares

on_definition: list[Callable[["Task"], None]] = []  # how the registry hears of a plug-in that is mid-import


@dataclasses.dataclass(frozen=True)
class Metric:
    """An outcome that progress lines, tables and the dashboard show.

    Args:
        name: Its key in the outcome, or `episode_return`.
        label: Its heading. By default, the name with spaces for underscores.
        unit: A currency sign, which is put before each value, or any other unit, which follows the heading.
        lower_is_better: Set this for an error or a cost. As the headline, it then ranks the lowest first.
        decimals: The digits to show after the point. By default, they depend on the value's size.

    An outcome that is a string is shown as its commonest value.
    """

    name: str
    label: str = ""
    unit: str = ""
    lower_is_better: bool = False
    decimals: int | None = None

    def __post_init__(self) -> None:
        default = "return" if self.name == RETURN else self.name.replace("_", " ")
        object.__setattr__(self, "label", self.label or default)

    @property
    def sign(self) -> int:
        """What a value is multiplied by to give a score, of which more is better."""
        return -1 if self.lower_is_better else 1


@dataclasses.dataclass(frozen=True)
class Recording:
    """The dataset that an offline run records for itself when it is given none."""

    source: str
    policy: str
    episodes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """A named way to evaluate, under which scores compare. `eval --protocol NAME` follows one.

    Args:
        selects: The env's arguments that choose its episodes. Any result that has these takes its name.
        note: A function from the arguments to a sentence, which is shown beside the score.
        arguments: The env's other arguments. A result lists where it departs from these and the next two.
        episodes: How many to play, if it says.
        sampling: A language model's `temperature` and `max_tokens`, if it says.
        trained_with: The env's arguments that a checkpoint must have trained with, for its result to take the name.
    """

    selects: Mapping[str, object]
    note: "Lazy[Callable[[Any], str]]"
    arguments: Mapping[str, object] = dataclasses.field(default_factory=dict)
    episodes: int | None = None
    sampling: Mapping[str, float] = dataclasses.field(default_factory=dict)
    trained_with: Mapping[str, object] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvSpec:
    """One env of a task. Give code as `"package.module:name"`, which is imported on first use, or as itself.

    Args:
        id: Its Gymnasium id, such as `Auction-v0`. Changed rules get a new version.
        summary: One line for `rllib-envs list`.
        arguments: A `Settings` class with the env's arguments. By default it takes none.
        game: A `Game` class, called with the arguments and the number of slots. Give this or `env`.
        env: A `TextEnv` or any Gymnasium env class, called with the arguments.
        is_text: Whether observations and actions are text.
        roles: Each role, with the outcome that pays it. An agent has the role of its own name, and
            `bidder_0`, `bidder_1` and so on share the role `bidder`. Each role trains one module.
        multi_agent: Follows from several roles. Set it where several agents share the only role.
        metrics: What to show. The first is the headline, which ranks checkpoints and is compared with baselines.
        meanings: A sentence on each outcome, by name, which the dashboard shows.
        amounts: The outcomes that are money. Those that `metrics` leaves out are written like the first that it has.
        bound: The best that the headline can be. By default, the headline bettered by the outcome's `regret`, if any.
        optimum: A function from the arguments to the best expected headline of a policy that sees no secrets.
            It raises `NotApplicable` where that is unknown, as a baseline may.
        derive: A function for metrics that belong to no one episode. It is given the arguments, an evaluation's
            outcomes as columns, and the policy, which is None on a text env. It returns each metric by name, as a
            number, or as a column whose mean is the metric and whose spread gives its interval.
        final_arguments: Arguments for the final evaluation. If they set `split`, training is scored on
            `split="validation"`.
        final_episodes: The episodes of the final evaluation.
        protocols: Each `Protocol` by name. Every result then names the one that it follows.
        baselines: A mapping from names to baselines. A baseline is given a game or an env once, to fit itself
            to, and returns a function from a game to every slot's action, or from an env to one action. Every
            numeric env also has `random`.
        opponents: A mapping from roles to more baselines by name, each for that role alone. `play` uses the
            first, and `cross-play` all.
        module: An `RLModule` class, if the default network will not do.
        default_preset: The preset that `rllib-envs train ID` trains.
        narrate: A function from a numeric env and its next action to both in words, for transcripts.
        ending: A function from the arguments and an episode's transcript to a sentence on how it ended.
        charts: A function from `ChartData` to a list of `Chart`s for the report.
        breakdown: A function from the arguments to a `rllib_envs.core.plugin.Breakdown`, or None. A run's closing
            table and report then also score it under each of several values of one argument.
        play: A `Person` class, which seats someone at the terminal. A text env has a plain one by default.
        served: A `Served`, with the fields that OpenEnv clients see. By default they get the text alone.
        numeric_form: For a text env, a `NumericForm` class, through which numeric runs can play it.
        won: The outcome that grouped rollouts report as a win.
        invalid: The outcome that counts a text env's invalid replies.
        offline: Set for an env that plays back a dataset, to what is recorded if a run names none.
    """

    id: str
    summary: str = ""
    arguments: "Lazy[type[Settings]]" = "rllib_envs.core.settings:Settings"
    game: "Lazy[plugin.MakeGame] | None" = None
    env: "Lazy[plugin.MakeEnv] | None" = None
    is_text: bool = False
    roles: Mapping[str, str] = dataclasses.field(default_factory=dict)
    multi_agent: bool = False
    metrics: Sequence[Metric] = (Metric(RETURN),)
    meanings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    amounts: Sequence[str] = ()
    bound: float | None = None
    optimum: "Lazy[plugin.Optimum] | None" = None
    derive: "Lazy[plugin.Derive] | None" = None
    final_arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    final_episodes: int = 0
    protocols: Mapping[str, Protocol] = dataclasses.field(default_factory=dict)
    baselines: "Lazy[Mapping[str, plugin.Baseline]] | None" = None
    opponents: "Lazy[Mapping[str, Mapping[str, plugin.Baseline]]] | None" = None
    module: Lazy[type] | None = None
    default_preset: str | None = None
    narrate: "Lazy[plugin.Narrate] | None" = None
    ending: "Lazy[plugin.Ending] | None" = None
    charts: "Lazy[plugin.Charts] | None" = None
    breakdown: "Lazy[plugin.MakeBreakdown] | None" = None
    play: Ref | None = None
    served: Ref | None = None
    numeric_form: Ref | None = None
    won: str | None = None
    invalid: str = "invalid_actions"
    offline: Recording | None = None
    task: str = dataclasses.field(default=USER_TASK, repr=False)  # set by the `Task` that lists it

    def __post_init__(self) -> None:
        if not self.metrics or not all(isinstance(metric, Metric) for metric in self.metrics):
            raise InputError(f"{self.id}: metrics must be one Metric or more")
        if self.multi_agent and self.game and not self.roles:
            raise InputError(f"{self.id}: a multi-agent game needs roles")
        object.__setattr__(self, "multi_agent", self.multi_agent or len(self.roles) > 1)
        default_episodes = 20_000 if self.game or self.offline else 100 if self.is_text else 200
        object.__setattr__(self, "final_episodes", self.final_episodes or default_episodes)

    @property
    def headline(self) -> str:
        return self.metrics[0].name

    @property
    def shown(self) -> list[str]:
        return [metric.name for metric in self.metrics]

    def metric(self, outcome: str) -> Metric:
        return next((metric for metric in self.metrics if metric.name == outcome), Metric(outcome))

    def protocol(self, name: str) -> Protocol:
        if name.lower() not in self.protocols:
            raise (
                unknown("protocol", name, self.protocols)
                if self.protocols
                else InputError(f"{self.id} has no protocols")
            )
        return self.protocols[name.lower()]

    def as_stored(self) -> dict[str, Any]:
        """What a run keeps of it, so that its report opens without the plug-in."""
        metrics = [dataclasses.asdict(metric) for metric in self.metrics]
        return {"metrics": metrics, "roles": dict(self.roles), "meanings": dict(self.meanings)}

    def load(self, code: "Lazy[_Code]") -> _Code:
        """Imports what one of the fields names."""
        if not isinstance(code, str):
            return code
        field = next((name for name in _CODE_FIELDS if getattr(self, name) == code), "code")
        loaded: _Code = import_named(code, owner=f"{self.id}'s {field}")
        return loaded

    def load_all(self) -> None:
        """Meets any name that cannot be loaded."""
        for field in _CODE_FIELDS:
            self.load(getattr(self, field))

    @property
    def settings(self) -> "type[Settings]":
        return self.load(self.arguments)

    def load_baselines(self) -> "Mapping[str, plugin.Baseline]":
        baselines: Mapping[str, plugin.Baseline] = self.load(self.baselines) if self.baselines else {}
        if not isinstance(baselines, Mapping) or not all(map(callable, baselines.values())):
            raise InputError(f"{self.id}'s baselines must be a mapping from names to functions")
        return baselines

    def parse(self, arguments: Mapping[str, Any]) -> "Settings":
        parsed = self.settings.parse(arguments, self.id)
        for name, need in parsed.idle_arguments().items():
            raise InputError(f"{self.id}: {name} has no effect without {need}")
        return parsed

    def frozen(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Checked, and in the form that an RLlib config keeps."""
        return self.parse(arguments).as_env_config()

    @property
    def is_declared(self) -> bool:
        """False for the default spec of a user's plain env, whose arguments we know nothing of."""
        return bool(self.game or self.env)

    def given(self, arguments: Mapping[str, Any]) -> "EnvSpec":
        """With the metrics and roles that these arguments call for."""
        if not self.is_declared:
            return self
        parsed = self.parse(arguments)
        return dataclasses.replace(
            self, metrics=tuple(parsed.metrics(self.metrics)), roles=parsed.roles(self.roles)
        )

    def ranges(self, arguments: Mapping[str, Any]) -> "Ranges":
        return self.parse(arguments).outcome_ranges() if self.is_declared else {}

    def make_game(self, arguments: Mapping[str, Any], size: int) -> "Game":
        if not self.game:
            raise InputError(f"{self.id} is not a numeric env with a batched game")
        game = self.load(self.game)(self.parse(arguments), size)
        if (len(game.agents) > 1) != self.multi_agent or (
            self.multi_agent and not {role_of(agent, self.roles) for agent in game.agents} <= {*self.roles}
        ):
            raise InputError(
                f"{self.id}'s game has the agents {', '.join(game.agents)}, which its roles "
                f"({', '.join(self.roles) or 'none'}) and multi_agent={self.multi_agent} do not describe"
            )
        return game


_CODE_FIELDS = (
    *("arguments", "game", "env", "optimum", "derive", "baselines", "opponents", "module"),
    *("narrate", "ending", "charts", "breakdown", "play", "served", "numeric_form"),
)


def return_of(agent: str) -> str:
    """The outcome that has this agent's return, in an env that no task declares."""
    return f"{agent}_return"


def role_of(agent: str, roles: Sequence[str] | Mapping[str, str]) -> str:
    return agent if agent in roles else re.sub(r"_\d+$", "", agent)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """What an entry point in the group `rllib_envs.tasks` names.

    Args:
        name: The key of its metrics in RLlib's results, such as `auction`.
        envs: Its envs.
        presets: A folder of experiment files. Each is a preset, under its name without `.toml`.
        callback: A subclass of `OutcomeMetrics`, if the task derives metrics of its own.
        sections: Its own tables in experiment files: each one's name, with its `Section` class.
        commands: Its own commands: each one's name, with a line of help and a function that Typer can wrap.
    """

    name: str
    envs: Sequence[EnvSpec]
    presets: Path | None = None
    callback: Ref | None = None
    sections: Mapping[str, Ref] = dataclasses.field(default_factory=dict)
    commands: Mapping[str, tuple[str, Ref]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise InputError(f"a task's name takes small letters, digits and underscores, not {self.name!r}")
        for spec in self.envs:
            if not re.fullmatch(r"[A-Za-z]\w*-v(0|[1-9]\d*)", spec.id):
                raise InputError(f"write an env's id as Name-v0, not {spec.id!r}")
            if bool(spec.game) == bool(spec.env) or (spec.game and spec.is_text):
                raise InputError(f"{spec.id} needs either a game or an env, and a text one is an env")
            if [other.id for other in self.envs].count(spec.id) > 1:
                raise InputError(f"the task {self.name} has a duplicate id, {spec.id}")
        object.__setattr__(self, "envs", tuple(dataclasses.replace(e, task=self.name) for e in self.envs))
        for listener in on_definition:
            listener(self)

    def preset_files(self) -> dict[str, Path]:
        files = (
            sorted(Path(self.presets).glob("[!.]*.toml"), key=lambda path: path.stem) if self.presets else []
        )
        return {path.stem.lower(): path for path in files}
