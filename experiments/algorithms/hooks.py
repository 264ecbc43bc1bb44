"""Loading the classes that an experiment file names: callbacks, a module, a learner, a config."""

import sys
from typing import Any

from rllib_envs.utils.errors import InputError
from rllib_envs.utils.imports import import_named


def import_hook(name: str, folder: object, kind: str, base: type = object) -> Any:
    """Code beside the file is pickled whole, so that workers and checkpoints need no path to it."""
    from ray import cloudpickle

    hook = import_named(name, folder, kind)
    if not isinstance(hook, type) or not issubclass(hook, base):
        raise InputError(
            f"{kind} {name} is not a " + ("class" if base is object else f"subclass of {base.__name__}")
        )
    for module_name, module in list(sys.modules.items()):
        if folder and "." not in module_name and module_name not in ("rllib_envs", "__main__"):
            source = getattr(getattr(module, "__spec__", None), "origin", None)
            if source in (f"{folder}/{module_name}.py", f"{folder}/{module_name}/__init__.py"):
                cloudpickle.register_pickle_by_value(module)
    try:
        cloudpickle.dumps(hook)
    except Exception as error:  # whatever the code's own objects raise
        raise InputError(f"{kind} {name} cannot be sent to Ray's workers: {error}") from None
    return hook
