"""An experiment: everything that decides what is trained, checked and free of Ray."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from rllib_envs import registry
from rllib_envs.core.settings import Checked, Location, lower_keys
from rllib_envs.experiments.spec.sections import MAX_TRIALS, Evaluating, Search, Stopping
from rllib_envs.tasks.negotiation.sections import CurriculumSettings, LeagueSettings
from rllib_envs.utils.errors import InputError

if TYPE_CHECKING:
    from rllib_envs.adapters.datasets.opening import Flattened

MAX_SEEDS = 1000
# The env arguments that name files or folders.
DATA_ARGUMENTS = ("corpus", "holdout_dir", "data", "attributes", "dataset_path")

# What decides the episodes of an evaluation, and their score.
EVALUATED = (
    "env",
    "env_config",
    "live_env",
    "live_env_config",
    "module_folder",
    "headline",
    "evaluation.final_episodes",
)
BATCH_SIZES = {"train_batch_size", "train_batch_size_per_learner"}  # RLlib reads the second if it has both

Source: TypeAlias = str | os.PathLike[str]
Overrides: TypeAlias = Mapping[str, Any]  # dotted keys, such as "env_config.task"
Section: TypeAlias = Annotated[dict[str, Any], AfterValidator(lower_keys)]


def _env_name(name: str) -> str:
    if not registry.is_foreign(name) and not registry.find_entry(name):
        raise registry.unknown_env("env", name, registry.ENV_IDS)
    return name if registry.is_foreign(name) else registry.entry_of(name).id


def _seed_list(seeds: Any) -> list[int]:
    if isinstance(seeds, str):
        raise ValueError("write a number or a list of numbers, without quotes")
    chosen = list(range(min(seeds, MAX_SEEDS + 1))) if type(seeds) is int else seeds
    valid = isinstance(chosen, list) and all(type(seed) is int and 0 <= seed < 2**31 for seed in chosen)
    if not valid or not 1 <= len(chosen) <= MAX_SEEDS:
        raise ValueError(f"give between 1 and {MAX_SEEDS:,} seeds, each from 0 to {2**31 - 1:,}")
    return list(dict.fromkeys(chosen))


class Experiment(Checked):
    version: Literal[1] = Field(1, description="format version")
    description: str = Field("", description="shown by `list` and in the report")
    env: Annotated[str, AfterValidator(_env_name)] = Field(
        description="one of our ids, a Gymnasium id, or `module:Class`"
    )
    env_config: dict[str, Any] = Field({}, description="the env's arguments")
    algorithm: Annotated[
        Literal["PPO", "APPO", "IMPALA", "BC", "MARWIL"], BeforeValidator(lambda name: str(name).upper())
    ] = Field("PPO", description="`PPO`, `APPO` or `IMPALA`; on `Replay-v0`, `BC` or `MARWIL`")
    fast: bool = Field(True, description="`false` trains PPO with RLlib's stock runner and learner")
    seeds: Annotated[list[int], BeforeValidator(_seed_list)] = Field(
        [0], description="how many, counting from 0, or a list of them"
    )
    steps: PositiveInt = Field(1_000_000, description="env steps to train each trial for")
    stop: Stopping = Field(Stopping(), description="other reasons to end a trial")
    evaluation: Evaluating = Field(Evaluating(), description="when to evaluate, and on how many episodes")
    checkpoint_interval: PositiveInt = Field(5, description="iterations, rounded down to whole evaluations")
    search: Search = Field(Search(), description="settings to vary")
    training: Section = Field({}, description="arguments of the config's `training`")
    env_runners: Section = Field({}, description="arguments of the config's `env_runners`")
    learners: Section = Field({}, description="arguments of the config's `learners`")
    model: Section = Field({}, description="fields of RLlib's `DefaultModelConfig`, and `ordinal_scales`")
    start_from: Location | None = Field(
        None, description="a run whose best weights, and `model`, to start from"
    )
    transcripts: bool = Field(False, description="keep sample and best episodes while training")
    curriculum: CurriculumSettings | None = Field(None, description="move through negotiation tasks")
    league: LeagueSettings | None = Field(None, description="in the duel, also meet frozen past selves")
    headline: str | None = Field(
        None, description="for your own env or `OpenEnv-v0`, the outcome to score by; by default the return"
    )
    module_folder: Location | None = Field(
        None, description="where to look for your own env's module; by default beside the file"
    )
    live_env: Annotated[str, AfterValidator(_env_name)] | None = Field(
        None, description="for BC and MARWIL, an env to evaluate in as well"
    )
    live_env_config: dict[str, Any] = Field({}, description="its arguments")
    mlflow: str | None = Field(None, description="an MLflow tracking URI, or the path of an SQLite store")
    wandb: str | None = Field(None, description="a Weights & Biases project")

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.curriculum and self.env != "Negotiation-v0":
            raise ValueError("a curriculum is for Negotiation-v0")
        if self.league and (self.env != "NegotiationDuel-v0" or self.algorithm != "PPO"):
            raise ValueError("a league is for PPO on NegotiationDuel-v0")
        if self.headline and not self.is_foreign:
            raise ValueError(f"{self.env} has its own headline, {self.entry.headline}")
        if self.is_offline and self.transcripts:
            raise ValueError(f"{self.algorithm} plays no episodes to keep transcripts of")
        if self.search.variants * len(self.seeds) > MAX_TRIALS:
            raise ValueError(f"the search and seeds make more than the limit of {MAX_TRIALS:,} trials")
        return self

    @property
    def entry(self) -> registry.Entry:
        entry = registry.find_entry(self.env) or registry.foreign_entry(self.env)
        if self.headline is None or entry.group != registry.FOREIGN:
            return entry
        shown = tuple(dict.fromkeys([self.headline, *entry.shown]))
        return dataclasses.replace(entry, headline=self.headline, shown=shown)

    @property
    def is_foreign(self) -> bool:
        """Whether the env's rules are someone else's."""
        return self.entry.group == registry.FOREIGN

    @property
    def uses_server(self) -> bool:
        """Whether each env copy takes one of an OpenEnv server's few sessions."""
        return self.env == "OpenEnv-v0" and bool(self.env_config.get("url"))

    @property
    def is_offline(self) -> bool:
        return self.algorithm in ("BC", "MARWIL")

    @property
    def rungs(self) -> list[int]:
        """The steps at which ASHA compares variants."""
        return (
            sorted({max(self.steps // share, 1) for share in (8, 4, 2)})
            if self.search.scheduler == "asha"
            else []
        )

    def dataset(self) -> "Flattened":
        """What BC and MARWIL learn from."""
        from rllib_envs.adapters.datasets.arguments import DatasetArguments  # Numba would slow `--help`
        from rllib_envs.adapters.datasets.opening import Flattened, open_dataset

        return Flattened(open_dataset(DatasetArguments.parse(self.env_config | {"flatten": False}, self.env)))

    def user_env_config(self) -> dict[str, Any]:
        """What `UserEnv` takes."""
        name = registry.importing_id(self.env) if registry.find_entry(self.env) else self.env
        return {"name": name, "folder": self.module_folder, "arguments": self.env_config}

    def live(self) -> "Experiment":
        """The experiment whose env a trained policy acts in."""
        if self.live_env is None:
            return self
        kept = {"module_folder": self.module_folder, "evaluation": self.evaluation}
        return self.parse({"env": self.live_env, "env_config": self.live_env_config, **kept}, "live_env")

    def schedule(self, setting: Any) -> Any:
        """RLlib's form of `{start = a, end = b}`, a straight line over the run. Other values pass through."""
        if not isinstance(setting, Mapping) or not (ends := lower_keys(setting)).keys() & {"start", "end"}:
            return setting
        if ends.keys() != {"start", "end"} or not all(isinstance(end, int | float) for end in ends.values()):
            raise InputError(f"write a schedule as {{start = NUMBER, end = NUMBER}}, not {setting}")
        return [[0, float(ends["start"])], [self.steps, float(ends["end"])]]

    def overridden(self, overrides: Overrides | None) -> Self:
        fields = copy.deepcopy(self.model_dump())
        if {f"training.{name}" for name in BATCH_SIZES} & {dotted.lower() for dotted in overrides or {}}:
            fields["training"] = {
                key: value for key, value in self.training.items() if key not in BATCH_SIZES
            }
        for dotted, value in (overrides or {}).items():
            *parents, key = dotted.split(".")
            table = fields
            for parent in parents:
                if table.get(parent := _spelt_as_in(table, parent)) is None:
                    table[parent] = {}
                if not isinstance(table := table[parent], dict):
                    raise InputError(f"cannot set {dotted}: {parent} is not a table")
            table[_spelt_as_in(table, key)] = value
        return self.parse(fields, "experiment").resolved()

    def resolved(self) -> Self:
        """With the env's arguments checked, scenarios written out and paths absolute."""
        if not registry.find_entry(self.env):
            return self
        arguments = self.entry.parse(self.env_config).model_dump(mode="json", exclude_unset=True)
        if not self.curriculum:
            return self.model_copy(update={"env_config": arguments})
        if arguments.get("shared_spaces") is False:
            raise InputError("a curriculum needs env_config.shared_spaces, so leave that out")
        tasks = tuple(scenario.model_dump(mode="json") for scenario in self.curriculum.scenarios())
        return self.model_copy(
            update={
                "env_config": {"task": tasks[-1]} | arguments | {"shared_spaces": True},
                "curriculum": self.curriculum.model_copy(update={"tasks": tasks}),
            }
        )


def refuse_other_overrides(overrides: Overrides | None, sections: tuple[str, ...], job: str) -> None:
    for dotted in overrides or {}:
        if not f"{dotted.lower()}.".startswith(tuple(f"{section}." for section in sections)):
            raise InputError(f"{dotted} has no effect on {job}, which takes: {', '.join(sections)}")


def _spelt_as_in(table: Mapping[str, Any], key: str) -> str:
    return key if key in table else next((known for known in table if known.lower() == key.lower()), key)
