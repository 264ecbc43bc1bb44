"""What a run learns from, identified by content, so that it never goes on with something else."""

from collections.abc import Iterator

from rllib_envs.core.streams import derive_seed
from rllib_envs.experiments.plan import Plan
from rllib_envs.experiments.runs import upgrade
from rllib_envs.experiments.runs.checkpoints import weight_files
from rllib_envs.experiments.runs.inputs import Fingerprints, searched_paths
from rllib_envs.experiments.runs.store import Run, best_checkpoint
from rllib_envs.experiments.spec.experiment import Experiment, Overrides
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import digest_of, files_in, read_toml
from rllib_envs.utils.imports import import_named
from rllib_envs.utils.sources import source_digest
from rllib_envs.utils.storage import local
from rllib_envs.utils.terminal import warn

_DATA, _CODE = "the data", "the env's code"


def fingerprints_of(plan: Plan) -> Fingerprints:
    others = {
        name: f"{derive_seed(content):016x}" for name, content in _other_inputs(plan) if content is not None
    }
    return Fingerprints(plan.envs.fingerprint(), _code_of(plan), others)


def _code_of(plan: Plan) -> str | None:
    """Covers the user's env and wrappers."""
    experiment, code = plan.experiment, (plan.live or plan.envs).code_fingerprint()
    wrappers = (
        import_named(name, experiment.module_folder, "the wrapper") for name in experiment.wrapper_code()
    )
    return "".join(filter(None, [code, source_digest(each.__module__ for each in wrappers)])) or None


def _other_inputs(plan: Plan) -> Iterator[tuple[str, object]]:
    """Yields a name and the content of each other file that training reads and `run.json` only names."""
    experiment = plan.experiment
    if experiment.start_from:
        files = weight_files(best_checkpoint(experiment.start_from))
        yield f"the best checkpoint of {experiment.start_from}", list(map(digest_of, files.values()))
    if experiment.live_env:
        yield f"the data of {experiment.live_env}", plan.acting().fingerprint()
    for key in (key for key in experiment.env_paths if key in experiment.env_config):
        yield f"the data in env_config.{key}", _content(experiment.env_config[key])
    for key, name in searched_paths(experiment):
        try:
            yield name, _searched_content(experiment, key, name)
        except InputError:  # its trials fail, and `resume` tries them once it is put right
            continue


def _searched_content(experiment: Experiment, key: str, name: str) -> object:
    if (path := local(name, once=True)).suffix.lower() == ".toml":
        return read_toml(path)
    if key.removeprefix("env_config.") in experiment.env_paths:
        return _content(name)
    return Plan(experiment.overridden({key: name})).envs.fingerprint()


def _content(name: str) -> list[str]:
    if not (path := local(name, once=True)).exists():
        raise InputError(f"{name}, which env_paths names, does not exist")
    return list(map(digest_of, files_in(path)))


def _changes(run: Run, plan: Plan) -> Iterator[str]:
    then = run.fingerprints
    if (
        then.data
        and then.data != plan.envs.fingerprint()
        and not upgrade.is_same_data(then.data, run.experiment)
    ):
        yield _DATA
    if then.code and then.code != _code_of(plan):
        yield _CODE


def require_same_inputs(run: Run, plan: Plan) -> None:
    changed, now = list(_changes(run, plan)), fingerprints_of(plan).others if run.fingerprints.others else {}
    changed += [
        name
        for name, then in run.fingerprints.others.items()
        if now.get(run.stand_ins.get(name, name)) != then
    ]
    if changed:
        raise InputError(f"{changed[0]} has changed since {run.path} began; put it back, or start a new run")


def warn_of_changes(run: Run, overrides: Overrides | None) -> None:
    """It says nothing if the user has chosen another env or other data."""
    chosen = {key.lower().removeprefix("env_config.") for key in overrides or ()}
    if chosen & {"env", "env_config", "module_folder", *run.experiment.path_arguments}:
        return
    for changed in _changes(run, Plan(run.experiment)):
        effect = (
            "its test split may hold what it trained on"
            if changed == _DATA
            else "this is not the env that it trained in"
        )
        warn(f"{changed} has changed since this run, so {effect}.")
