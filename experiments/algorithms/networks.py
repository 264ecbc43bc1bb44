"""Which module each agent gets, and what it is built from."""

from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from rllib_envs.adapters.space_maps import SpaceMap
from rllib_envs.core.task import role_of
from rllib_envs.experiments.algorithms.hooks import import_hook
from rllib_envs.experiments.evaluation.env_setup import EnvSetup
from rllib_envs.rllib.modules.images import SMALLEST_SIDE
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import import_named

SHARED = "shared"
_DEFAULTS = {"vf_share_layers": False}
_WITH_MEMORY = {"lstm_cell_size": 64, "max_seq_len": 20}


def seats_of(setup: EnvSetup) -> dict[Any, str]:
    """Each agent's module. By default, agents share one if their names differ only in a number at the end."""
    spec, chosen, maps = setup.spec, setup.experiment.policies, setup.maps
    if not spec.multi_agent or spec.is_declared:
        return {agent: role_of(agent, spec.roles) if agent else DEFAULT_MODULE_ID for agent in maps}
    seats = {
        agent: {"shared": SHARED, "separate": agent}.get(chosen or "", role_of(agent, ())) for agent in maps
    }
    for name in set(seats.values()):
        first, *others = (agent for agent in seats if seats[agent] == name)
        if odd := next((agent for agent in others if not maps[first].is_like(maps[agent])), None):
            if chosen:
                raise InputError(f'{first} and {odd} have different spaces, so policies cannot be "shared"')
            seats |= {agent: agent for agent in (first, *others)}
    return seats


def maps_by_module(setup: EnvSetup) -> dict[str, SpaceMap]:
    return {name: setup.maps[agent] for agent, name in seats_of(setup).items()}


def module_spec(setup: EnvSetup) -> tuple[RLModuleSpec, dict[str, Any]]:
    """The spec, and the config's `model_config`. What is in the spec outlives a later `rl_module` call."""
    experiment, row = setup.experiment, setup.experiment.algorithm_row
    if len({(each.is_masked, *each.images) for each in setup.maps.values()}) > 1:
        raise InputError(
            f"{setup.spec.id}'s agents must have the same images, and all or none a mask; or set flatten = true"
        )
    space_map, model, own = next(iter(setup.maps.values())), dict(experiment.model), dict[str, Any]()
    if experiment.is_offline and not experiment.flatten and space_map.mask_among_features is not None:
        own["mask_at"] = space_map.mask_among_features
    module = _module_class(setup, space_map.is_masked or bool(own))
    if module is None:
        return RLModuleSpec(), model
    if row.adapt_module:
        module = import_named(row.adapt_module)(module)
    scales = model.pop("ordinal_scales", [])
    if setup.spec.game and space_map.action_space != next(iter(setup.spaces().values()))[1]:
        scales = []  # a preset's are for the env's own actions
    catalog = None
    if has_cnn(setup) and row.image_catalog:
        catalog, own = (
            import_named(row.image_catalog),
            {"images": space_map.images, "frames": space_map.frames},
        )
    spec = RLModuleSpec(
        module_class=module, catalog_class=catalog, model_config=own | {"ordinal_scales": scales}
    )
    return spec, _DEFAULTS | (_WITH_MEMORY if model.get("use_lstm") else {}) | model


def has_cnn(setup: EnvSetup) -> bool:
    images, filters = next(iter(setup.maps.values())).images, setup.experiment.model.get("conv_filters")
    is_large = all(min(height, width) >= SMALLEST_SIDE for height, width, _ in images)
    return bool(images) and not setup.experiment.module and (is_large if filters is None else bool(filters))


def _module_class(setup: EnvSetup, is_masked: bool) -> Any:
    """None leaves the choice to the algorithm's config."""
    experiment, row = setup.experiment, setup.experiment.algorithm_row
    if experiment.module:
        return import_hook(experiment.module, experiment.module_folder, "the module", RLModule)
    live = experiment.live()
    if live.spec.module and row.takes_ppo_modules:
        if setup.has_frames_or_flat_actions:
            raise InputError(
                f"{live.env}'s module reads its own spaces, so it takes neither frames nor flat actions"
            )
        return live.spec.load("module")
    if experiment.is_offline and live.spec.game:
        is_masked = bool(live.spec.make_game(live.env_config, 1).mask_size)
    if is_masked and not row.masked_module:
        raise InputError(f"{experiment.algorithm} cannot keep to {live.env}'s action mask; use PPO or DQN")
    name = row.masked_module if is_masked else row.module
    return name and import_named(name)
