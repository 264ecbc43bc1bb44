"""An experiment: everything that decides what is trained, as checked data. `Plan` turns it into code."""

import copy
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from rllib_envs import registry
from rllib_envs.core.lifecycle import MAX_EPISODE_STEPS
from rllib_envs.core.settings import Checked, Location, Section, lower_keys
from rllib_envs.core.task import USER_TASK, EnvSpec, Task
from rllib_envs.experiments.spec.sections import (
    MAX_TRIALS,
    SEARCHABLE,
    Evaluating,
    Search,
    Stopping,
    algorithm_name,
    any_case,
)
from rllib_envs.grpo.settings import POLICIES
from rllib_envs.text.chat import Prompting
from rllib_envs.utils import storage
from rllib_envs.utils.errors import InputError, refuse_unknown
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.trust import Untrusted

MAX_SEEDS = 1000
STORED = "stored"  # as the context of a validation: the file is a run's, whose plug-in may be gone

# What decides the episodes of an evaluation, and their score.
EVALUATED = (
    "env",
    "env_config",
    "live_env",
    "live_env_config",
    "module_folder",
    "env_paths",
    "headline",
    "max_episode_steps",
    "prompt",
    "training.opponent",
    "evaluation.final_episodes",
)
RESOURCES = (
    *(f"learners.num_{name}" for name in ("learners", "cpus_per_learner", "gpus_per_learner")),
    *(f"env_runners.num_{name}" for name in ("env_runners", "cpus_per_env_runner", "gpus_per_env_runner")),
)
TUNED = ("steps", "training", "env_runners", "model", "evaluation")  # what has defaults by env and algorithm
BATCH_SIZES = {"train_batch_size", "train_batch_size_per_learner"}  # RLlib reads the second if it has both
MAYBE_FOLDERS = (("model", "name"), *(("training", key) for key in POLICIES))  # or else names

Source: TypeAlias = str | os.PathLike[str]
Overrides: TypeAlias = Mapping[str, Any]  # dotted keys, such as "env_config.task"
Table: TypeAlias = Annotated[dict[str, Any], AfterValidator(lower_keys)]
Hook: TypeAlias = Annotated[str, AfterValidator(lambda name: _hook_name(name.strip()))]
Hooks: TypeAlias = Annotated[list[Hook], BeforeValidator(lambda given: _listed(given))]
Connector: TypeAlias = Annotated[dict[str, Any], BeforeValidator(lambda given: _named_table(given))]


def _env_name(name: str, info: ValidationInfo) -> str:
    if spec := registry.find_spec(name):
        return spec.id
    if not registry.is_user_env(name) and info.context != STORED:
        raise registry.unknown_name("env", name, registry.specs())
    return name


def _absolute(source: object) -> object:
    return storage.absolute(source) if isinstance(source, str | os.PathLike) else source


def _listed(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _named_table(given: object) -> object:
    table = {"name": given.strip()} if isinstance(given, str) else given
    if not isinstance(table, Mapping) or not isinstance(table.get("name"), str):
        raise ValueError("write a connector as its name, or as a table with a name")
    return table


def _hook_name(name: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise ValueError(f"write a hook as module:Name, not {name!r}")
    return name


def _seed_list(seeds: Any) -> list[int]:
    if isinstance(seeds, str):
        raise ValueError("write a number or a list of numbers, without quotes")
    chosen = list(range(min(seeds, MAX_SEEDS + 1))) if type(seeds) is int else seeds
    valid = isinstance(chosen, list) and all(type(seed) is int and 0 <= seed < 2**31 for seed in chosen)
    if not valid or not 1 <= len(chosen) <= MAX_SEEDS:
        raise ValueError(f"give between 1 and {MAX_SEEDS:,} seeds, each from 0 to {2**31 - 1:,}")
    return list(dict.fromkeys(chosen))


class Experiment(Checked):
    """Any key beyond its fields is one of its task's own tables."""

    model_config = ConfigDict(extra="allow")

    version: Literal[1] = Field(1, description="format version")
    description: str = Field("", description="shown by `list` and in the report")
    env: Annotated[str, AfterValidator(_env_name)] = Field(
        description="an installed task's id, a Gymnasium id, or `module:Class`"
    )
    env_config: dict[str, Any] = Field({}, description="the env's arguments")
    env_paths: Annotated[list[str], BeforeValidator(_listed)] = Field(
        [], description="for your own env, the arguments that name a data file or folder"
    )
    algorithm: Annotated[str, BeforeValidator(algorithm_name)] = Field(
        "PPO",
        description="`PPO`, `APPO`, `IMPALA`, `DQN` or `SAC`; on a dataset, `BC`, `MARWIL`, `IQL` or `CQL`; "
        "on a text env, `GRPO`; or any `module:Config`",
    )
    by_algorithm: dict[Annotated[str, BeforeValidator(algorithm_name)], Table] = Field(
        {}, description="where `algorithm` is searched, each one's own `steps`, `training` and so on"
    )
    fast: bool = Field(True, description="`false` trains PPO, DQN or SAC with RLlib's stock parts alone")
    seeds: Annotated[list[int], BeforeValidator(_seed_list)] = Field(
        [0], description="how many, counting from 0, or a list of them"
    )
    steps: PositiveInt = Field(1_000_000, description="env steps to train each trial for")
    stop: Stopping = Field(Stopping(), description="other reasons to end a trial")
    evaluation: Evaluating = Field(Evaluating(), description="when to evaluate, and on how many episodes")
    checkpoint_interval: PositiveInt = Field(5, description="iterations, rounded down to whole evaluations")
    search: Search = Field(Search(), description="settings to vary")
    training: Table = Field({}, description="arguments of the config's `training`")
    env_runners: Table = Field({}, description="arguments of the config's `env_runners`")
    learners: Table = Field({}, description="arguments of the config's `learners`")
    model: Table = Field(
        {},
        description="fields of RLlib's `DefaultModelConfig`, and `ordinal_scales`; for GRPO, the model and its adapter",
    )
    prompt: Prompting = Field(
        Prompting(), description="what a language model is sent beside each observation"
    )
    start_from: Annotated[str, BeforeValidator(_absolute)] | None = Field(
        None, description="a run whose best weights, and `model`, to start from"
    )
    transcripts: bool = Field(False, description="keep sample and best episodes while training")
    callbacks: Hooks = Field([], description="`RLlibCallback` classes to add, each as `module:Name`")
    wrappers: Hooks = Field([], description="Gymnasium wrappers for a single-agent env, innermost first")
    frames: int = Field(1, ge=1, le=64, description="how many of the latest observations the network sees")
    actions: Annotated[Literal["flat", "factored"] | None, any_case] = Field(
        None,
        description="`flat` joins an action's choices into one; by default, only where the algorithm needs it",
    )
    flatten: bool = Field(False, description="treat masks and images as plain features")
    normalize: Annotated[bool | Literal["observations", "rewards"], any_case] = Field(
        False,
        description="`true` scales observations, and with PPO rewards, by running statistics; or name one of the two",
    )
    connectors: Annotated[list[Connector], BeforeValidator(_listed)] = Field(
        [], description="env-to-module connectors, each a name or a table of its `name` and arguments"
    )
    critic: Annotated[Literal["separate", "shared"], any_case] = Field(
        "separate", description="`shared` shows each agent's critic the state of the whole env"
    )
    max_episode_steps: int | None = Field(
        None, ge=1, le=MAX_EPISODE_STEPS, description="for your own env, where to cut an episode"
    )
    policies: Annotated[Literal["shared", "separate"] | None, any_case] = Field(
        None,
        description="for your own env's agents, one policy for all or one each; by default one for each role",
    )
    agents: list[str] = Field([], description="your own env's agents, which are filled in from it")
    module: Hook | None = Field(
        None, description="an `RLModule` class, which gets `model` as its `model_config`"
    )
    learner: Hook | None = Field(None, description="a subclass of the algorithm's learner")
    headline: str | None = Field(
        None, description="for your own env or `OpenEnv-v0`, the outcome to score by; by default the return"
    )
    module_folder: Location | None = Field(
        None,
        description="where to look for the modules of your own env and hooks; by default beside the file",
    )
    live_env: Annotated[str, AfterValidator(_env_name)] | None = Field(
        None, description="for an offline algorithm, an env to evaluate in as well"
    )
    live_env_config: dict[str, Any] = Field({}, description="its arguments")
    mlflow: str | None = Field(None, description="an MLflow tracking URI, or the path of an SQLite store")
    wandb: str | None = Field(None, description="a Weights & Biases project")

    _untrusted: str | None = PrivateAttr(None)  # where it is from, if this user is not known to have made it

    @model_validator(mode="before")
    @classmethod
    def _without_absent_sections(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None or key in cls.model_fields}

    @model_validator(mode="after")
    def _parts_fit(self, info: ValidationInfo) -> Self:
        if self.search.variants * len(self.seeds) > MAX_TRIALS:
            raise ValueError(f"the search and seeds make more than the limit of {MAX_TRIALS:,} trials")
        if info.context == STORED:
            return self
        sections = {name: task for task in registry.tasks().values() for name in task.sections}
        refuse_unknown("key", self.model_extra or (), [*type(self).model_fields, *sections])
        searched = [key.partition(".")[0].lower() for key in self.search.space]
        refuse_unknown("section to search", searched, [*SEARCHABLE, *self.task.sections])
        if self.headline and self.task.name != USER_TASK:
            raise ValueError(f"{self.env} has its own headline, {self.declared.headline}")
        if self.env_paths and self.declared.is_declared:
            raise ValueError(
                f"env_paths is for your own env; {self.env} knows which of its arguments are paths"
            )
        if self.wrappers and self.model_extra:
            raise ValueError(f"wrappers cannot be used with [{next(iter(self.model_extra))}]")
        if self.search.scheduler == "pbt" and self.stop != Stopping():
            raise ValueError("a population's members all train for the same steps, so [stop] cannot be used")
        return self

    @property
    def declared(self) -> EnvSpec:
        """What a task declares of its env. A user's own env has the defaults."""
        return EnvSpec(id=self.env) if registry.is_user_env(self.env) else registry.spec_of(self.env)

    @property
    def task(self) -> Task:
        return registry.task_of(self.declared)

    @property
    def opponent(self) -> str | None:
        """The policy that a language model trains against, and that it and the baselines are evaluated against."""
        return self.training.get("opponent")

    @property
    def path_arguments(self) -> list[str]:
        """The keys of `env_config` that name a file or a folder."""
        return [*self.env_paths, *self.declared.settings.path_fields()]

    @property
    def changes_observations(self) -> bool:
        return bool(self.connectors) or self.normalize in (True, "observations")

    def env_code(self) -> list[str]:
        """What playing its env would import or run, beyond installed tasks and Gymnasium."""
        code = [name for name in (self.env, str(self.opponent)) if ":" in name] + self.wrapper_code()
        return code + (self.declared.parse(self.env_config).runs_code() if self.declared.is_declared else [])

    def wrapper_code(self) -> list[str]:
        return [name for name in self.wrappers if not re.fullmatch(r"gymnasium\.wrappers:[A-Z]\w+", name)]

    def training_code(self) -> list[str]:
        """The same for training it."""
        policies = (str(self.training.get(key)) for key in POLICIES)
        named = [
            self.algorithm,
            *self.search.algorithms,
            *self.callbacks,
            *(table["name"] for table in self.connectors),
            self.module,
            self.learner,
            *policies,
        ]
        return [name for name in named if name and ":" in name]

    @property
    def names_code(self) -> bool:
        """Whether anything is looked for in `module_folder`."""
        return self.task.name == USER_TASK or bool(self.wrappers or self.training_code())

    def untrusted(self, source: object) -> Self:
        """Marks it as someone else's. Its folder is dropped, since even looking there for a module can run one."""
        marked = self.model_copy(update={"module_folder": None})
        marked._untrusted = str(source)
        return marked

    def require_trust(self, code: list[str]) -> None:
        if self._untrusted and code:
            raise Untrusted(self._untrusted, code)

    def _derived(self, fields: Mapping[str, Any], source: str) -> Self:
        experiment = self.parse(fields, source)
        return experiment.untrusted(self._untrusted) if self._untrusted else experiment

    def sections(self) -> dict[str, Section]:
        """Its task's own tables."""
        # Another task's table is parsed too, since its `resolved` may say which env it is for.
        known = {
            name: ref
            for task in (*registry.tasks().values(), self.task)
            for name, ref in task.sections.items()
        }
        return {
            name: import_named(known[name]).parse(table, name)
            for name, table in (self.model_extra or {}).items()
        }

    @property
    def rungs(self) -> list[int]:
        """The steps at which the scheduler compares trials."""
        generations = self.search.generations
        shares = {"asha": (1 / 8, 1 / 4, 1 / 2), "pbt": [n / generations for n in range(1, generations)]}
        return sorted({max(int(self.steps * share), 1) for share in shares.get(self.search.scheduler, ())})

    def live(self) -> "Experiment":
        """The experiment whose env a trained policy acts in."""
        if self.live_env is None:
            return self
        kept = {
            "module_folder": self.module_folder,
            "evaluation": self.evaluation,
            "max_episode_steps": self.max_episode_steps,
        }
        return self._derived({"env": self.live_env, "env_config": self.live_env_config, **kept}, "live_env")

    def schedule(self, setting: Any) -> Any:
        """RLlib's form of `{start = a, end = b}`, a straight line over the run. Other values pass through."""
        if not isinstance(setting, Mapping) or not (ends := lower_keys(setting)).keys() & {"start", "end"}:
            return setting
        if ends.keys() != {"start", "end"} or not all(isinstance(end, int | float) for end in ends.values()):
            raise InputError(f"write a schedule as {{start = NUMBER, end = NUMBER}}, not {setting}")
        return [[0, float(ends["start"])], [self.steps, float(ends["end"])]]

    def overridden(self, overrides: Overrides | None) -> Self:
        fields = copy.deepcopy(self.model_dump())
        changed = {dotted.lower(): value for dotted, value in (overrides or {}).items()}
        if self.by_algorithm and "algorithm" in changed:
            tuned = self.by_algorithm.get(algorithm_name(changed["algorithm"]), {})
            fields |= (
                copy.deepcopy(tuned) if tuned.keys() == {*TUNED} else {}
            )  # once loading has filled it in
        if {f"training.{name}" for name in BATCH_SIZES} & changed.keys():
            fields["training"] = {
                key: value for key, value in fields["training"].items() if key not in BATCH_SIZES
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
        return self._derived(fields, "experiment").resolved()

    def with_resources(self, resources: Overrides) -> Self:
        """For every algorithm that it compares, too."""
        runners = {
            key.split(".")[1].lower(): v for key, v in resources.items() if key.lower().startswith("env_r")
        }
        tables = {
            name: tuned | {"env_runners": tuned["env_runners"] | runners}
            for name, tuned in self.by_algorithm.items()
        }
        return self.overridden({"by_algorithm": tables, **resources}) if resources else self

    def resolved(self) -> Self:
        """With the env's arguments checked, scenarios written out and paths absolute."""
        spec, tables = self.declared, {}
        arguments = self.env_config
        if spec.is_declared:
            arguments = spec.parse(arguments).as_stored()
        arguments = arguments | {key: _absolute(arguments[key]) for key in self.env_paths if key in arguments}
        for name, section in self.sections().items():
            section, arguments = section.resolved(self.env, self.algorithm, arguments)
            if name not in self.task.sections:
                raise InputError(f"[{name}] is another task's table, and not for {self.env}")
            tables[name] = section.model_dump(mode="json")
        for name, key in MAYBE_FOLDERS:
            table = tables.get(name, getattr(self, name))
            if isinstance(given := table.get(key), str | os.PathLike) and os.path.isdir(
                os.path.expanduser(given)
            ):
                tables[name] = table | {key: os.path.abspath(os.path.expanduser(given))}
        return self.model_copy(update={"env_config": arguments, **tables})


def sets(overrides: Overrides | None, dotted: str) -> bool:
    """Whether these change the key, or a table that holds it, in any letter case."""
    return any(
        key.lower() == dotted
        or (
            dotted.startswith(prefix := f"{key.lower()}.")
            and isinstance(value, Mapping)
            and sets(value, dotted.removeprefix(prefix))
        )
        for key, value in (overrides or {}).items()
    )


def refuse_other_overrides(overrides: Overrides | None, sections: tuple[str, ...], job: str) -> None:
    for dotted in overrides or {}:
        if not f"{dotted.lower()}.".startswith(tuple(f"{section}." for section in sections)):
            raise InputError(f"{dotted} has no effect on {job}, which takes: {', '.join(sections)}")


def _spelt_as_in(table: Mapping[str, Any], key: str) -> str:
    return key if key in table else next((known for known in table if known.lower() == key.lower()), key)
