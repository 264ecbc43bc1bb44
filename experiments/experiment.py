"""Experiments: an env, its arguments and PPO's settings, from a preset or a TOML file."""

import copy
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from rllib_envs import registry
from rllib_envs.validation import InputError, Location, Settings, lower_keys, read_toml, unknown

PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}

Source: TypeAlias = str | os.PathLike[str]
Overrides: TypeAlias = Mapping[str, Any]  # dotted keys, such as "env_config.task"
Section: TypeAlias = Annotated[dict[str, Any], AfterValidator(lower_keys)]


class Evaluating(Settings):
    interval: PositiveInt = Field(10, description="iterations between evaluations on the validation split")
    episodes: PositiveInt = Field(1000, description="episodes in each")


class Experiment(Settings):
    version: Literal[1] = Field(1, description="format version")
    description: str = Field("", description="shown by `list`")
    env: Annotated[str, AfterValidator(lambda env: registry.entry_of(env).id)] = Field(
        description="an env id"
    )
    steps: PositiveInt = Field(1_000_000, description="env steps to train for")
    algorithm: Annotated[Literal["PPO", "BC", "MARWIL"], BeforeValidator(lambda name: str(name).upper())] = (
        Field("PPO", description="`PPO`, or on `Replay-v0`, `BC` or `MARWIL`")
    )
    fast: bool = Field(True, description="`false` trains with RLlib's stock runner and learner")
    env_config: Section = Field({}, description="the env's arguments; paths are relative to the file")
    live_env: str | None = Field(None, description="for BC and MARWIL, a Gymnasium id to evaluate in as well")
    live_env_config: Section = Field({}, description="its arguments")
    start_from: Location | None = Field(
        None, description="a run whose best weights, and `model`, to start from"
    )
    training: Section = Field({}, description="arguments of the config's `training`")
    env_runners: Section = Field({}, description="arguments of the config's `env_runners`")
    learners: Section = Field({}, description="arguments of the config's `learners`")
    model: Section = Field({}, description="fields of RLlib's `DefaultModelConfig`")
    evaluation: Evaluating = Field(Evaluating(), description="`interval` in iterations, and `episodes`")

    @property
    def entry(self) -> registry.Entry:
        return registry.entry_of(self.env)

    def live(self) -> "Experiment":
        """The experiment whose env a trained policy acts in."""
        if self.live_env is None or not registry.find_entry(self.live_env):
            return self
        return Experiment(env=self.live_env, env_config=self.live_env_config)

    def schedule(self, setting: Any) -> Any:
        """RLlib's form of `{start = a, end = b}`, a straight line over the run. Other values pass through."""
        if not isinstance(setting, Mapping) or not (ends := lower_keys(setting)).keys() & {"start", "end"}:
            return setting
        if ends.keys() != {"start", "end"} or not all(isinstance(end, int | float) for end in ends.values()):
            raise InputError(f"write a schedule as {{start = NUMBER, end = NUMBER}}, not {setting}")
        return [[0, float(ends["start"])], [self.steps, float(ends["end"])]]

    def overridden(self, overrides: Overrides | None) -> Self:
        fields = copy.deepcopy(self.model_dump())
        for dotted, value in (overrides or {}).items():
            *parents, key = dotted.lower().split(".")
            table = fields
            for parent in parents:
                table = table.setdefault(parent, {})
                if not isinstance(table, dict):
                    raise InputError(f"cannot set {dotted}: {parent} is not a table")
            table[key] = value
        return self.parse(fields, "experiment").resolved()

    def resolved(self) -> Self:
        """With the env's arguments checked, scenarios written out and paths absolute."""
        arguments = self.entry.parse(self.env_config)
        return self.model_copy(update={"env_config": arguments.model_dump(mode="json", exclude_unset=True)})


def load_experiment(source: Source, overrides: Overrides | None = None) -> Experiment:
    if entry := registry.find_entry(source):
        presets = [name for name, path in PRESETS.items() if read_toml(path)["env"] == entry.id]
        if not presets:
            return Experiment(env=entry.id).overridden(overrides)
        source = presets[-1]
    path = PRESETS.get(str(source).lower(), Path(source).expanduser())
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise unknown("preset", str(source), [*PRESETS, *registry.ENV_IDS])
    fields = lower_keys(read_toml(path))
    if isinstance(start := fields.get("start_from"), str):
        fields["start_from"] = path.parent / os.path.expanduser(start)
    experiment = Experiment.parse(fields, str(path))
    beside_file = {
        key: str(path.parent / os.path.expanduser(value))
        for key, value in experiment.env_config.items()
        if isinstance(value, str)
        and (
            key in ("corpus", "holdout_dir", "data", "attributes", "dataset_path")
            or value.lower().endswith(".toml")
        )
    }
    return experiment.model_copy(update={"env_config": experiment.env_config | beside_file}).overridden(
        overrides
    )


def nearest_preset(env_id: str, env_config: Mapping[str, Any]) -> Experiment:
    """The preset for this env whose action has the most similar number of parts."""
    entry = registry.entry_of(env_id)
    parts = len(entry.make_game(env_config, 1).choices)
    presets = [
        p
        for p in (Experiment.parse(read_toml(path), name) for name, path in PRESETS.items())
        if p.env == entry.id
    ]
    if len(presets) == 1:
        return presets[0]
    return min(presets, key=lambda preset: abs(len(entry.make_game(preset.env_config, 1).choices) - parts))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """From `key=value` pairs. A value is TOML, or else a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        if not equals or not key:
            raise InputError(
                f"--set takes KEY=VALUE, such as env_config.task=adversarial, not {assignment!r}"
            )
        try:
            value = tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")
            overrides[key] = value["value"]
        except tomllib.TOMLDecodeError:
            overrides[key] = text
    return overrides
