"""Reading a checkpoint's pickles without running what they name.

A pickle calls whatever it likes as it loads. Here only a short list of harmless things is real: arrays, spaces and
plain records. Classes of RLlib, Gymnasium and installed tasks can be named, and are not called. Anything else
becomes a `Foreign`, which does nothing, and asks for trust if it turns out to be needed.
"""

import dataclasses
import enum
import importlib
import io
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from rllib_envs import registry
from rllib_envs.experiments.runs import upgrade
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.trust import Untrusted

_CALLABLE = re.compile(
    r"builtins:(set|frozenset|slice|range|complex|bytearray)|collections:(OrderedDict|deque)|pathlib:(Posix|Windows)Path"
    r"|numpy:dtype|numpy\._?core\.(multiarray:(_reconstruct|scalar)|numeric:_frombuffer)"
    r"|numpy\.random\.(_pickle:__(bit_)?generator_ctor|bit_generator:(SeedSequence|__pyx_unpickle_SeedSequence))"
    r"|torch:(device|Size)|torch\._utils:_rebuild_tensor_v2|ray\.rllib\.execution\.segment_tree:(Sum|Min)SegmentTree"
)
_NAMEABLE = re.compile(
    r"builtins:(bool|int|float|str|list|dict|tuple)|numpy:(ndarray|bool_?|u?int\d+|float\d+)"
    r"|numpy\.random\._(pcg64:PCG64|mt19937:MT19937)|torch\.nn\.init:[a-z]\w+_|torch\.nn\.modules\.activation:[A-Z]\w+"
    r"|rllib_envs\.rllib\.policy_mapping:agent_to_own_module"
    r"|ray\.rllib\.algorithms\.algorithm_config:AlgorithmConfig\.DEFAULT_POLICY_MAPPING_FN"
)
# Importing a script would run it, so these are the only modules of the libraries that are looked into.
_LIBRARIES = re.compile(
    r"gymnasium\.spaces\.[\w.]+|ray\.rllib\.(algorithms|connectors|core)\.(?!.*test)[\w.]+"
)
_PARTS = {"RLModule", "Catalog", "ConnectorV2", "Distribution"}  # bases of the classes that can be named
_RECORDS = {"Space", "RLModuleSpec", "MultiRLModuleSpec", "DefaultModelConfig", "StoredTable"}


@dataclasses.dataclass(eq=False)
class Foreign:
    """Takes the place of code that is not known to be harmless, or of what that code would have made."""

    name: str
    source: Path

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise Untrusted(self.source, [self.name])

    def _absorb(self, *_: object) -> None:
        """A pickle goes on to fill whatever it has made."""

    append = extend = add = __setitem__ = _absorb


class _Reader(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, path: Path) -> None:
        super().__init__(io.BytesIO(upgrade.pickled(path.read_bytes())))
        self._path = path
        self.foreign: list[Foreign] = []
        self._callable: list[object] = []

    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}:{name}"
        if full == "torch.storage:_load_from_bytes":
            self._callable.append(_load_tensors)
            return _load_tensors
        if _CALLABLE.fullmatch(full):
            self._callable.append(found := super().find_class(module, name))
            return found
        if _NAMEABLE.fullmatch(full):
            return super().find_class(module, name)
        if isinstance(found := _class_in_known_package(module, name), type):
            bases = {base.__name__ for base in found.__mro__}
            is_mapping = dataclasses.is_dataclass(found) and "__call__" in vars(found) and "Hook" not in bases
            if bases & _RECORDS or issubclass(found, enum.Enum) or is_mapping:
                self._callable.append(found)
            if bases & _PARTS or found in self._callable:
                return found
        return self._foreign(full)

    def _foreign(self, name: str) -> Foreign:
        self.foreign.append(made := Foreign(name, self._path))
        return made

    def _call(self, parts: int, load: Callable[[Any], None]) -> None:
        """The stack ends with what is to be called, and then its arguments."""
        function, arguments = self.stack[-parts], self.stack[1 - parts]
        if any(function is each for each in self._callable):
            return load(self)
        name = function.name if isinstance(function, Foreign) else getattr(function, "__qualname__", "a call")
        self.stack[-parts:] = [self._foreign(_defined_name(name, arguments))]

    def _build(self) -> None:
        """Only what this pickle has made can be given a state, and not a class or a function that it names."""
        target = self.stack[-2]
        if isinstance(target, Foreign | type) or hasattr(target, "__qualname__"):
            self.stack.pop()
            self._foreign(getattr(target, "name", None) or target.__qualname__)
        else:
            pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]

    def _instantiate(self, kind: object, arguments: object) -> None:
        self.stack.append(self._foreign(getattr(kind, "name", "a call")))

    for _code, _parts in ((pickle.REDUCE, 2), (pickle.NEWOBJ, 2), (pickle.NEWOBJ_EX, 3)):
        dispatch[_code[0]] = lambda self, parts=_parts, load=dispatch[_code[0]]: self._call(parts, load)  # type: ignore[misc]
    dispatch[pickle.BUILD[0]] = _build


def _defined_name(maker: str, arguments: Any) -> str:
    """Cloudpickle stores a class or a function whole by calling one of its own, with the name among the arguments."""
    if maker.endswith(":_make_skeleton_class") and isinstance(name := arguments[1], str):
        return f"the class {name}"
    return f"the function {arguments[2]}" if maker.endswith(":_make_function") else maker


def _class_in_known_package(module: str, name: str) -> object:
    packages = {"rllib_envs", *registry.packages()}
    is_known = _LIBRARIES.fullmatch(module) or module.partition(".")[0] in packages
    if not is_known or "._" in module or not name.isidentifier():
        return None
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None
    return found if getattr(found, "__module__", None) == module else None


def _load_tensors(content: bytes) -> object:
    import torch

    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def read_inertly(path: Path) -> tuple[Any, list[str]]:
    """Gives a pickle's content, and the names of whatever in it has become a `Foreign`."""
    reader = _Reader(path)
    content = reader.load()
    names = [each.name for each in reader.foreign]
    return content, [name for name in names if "cloudpickle" not in name] or names


def read(path: Path, is_trusted: Callable[[], bool], needs_all: bool = True) -> Any:
    """Runs the code that a pickle names if it is trusted. Otherwise that code is refused, or left as `Foreign`."""
    try:
        content, foreign = read_inertly(path)
        if foreign and is_trusted():
            return pickle.loads(upgrade.pickled(path.read_bytes()))
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot load {path}, which names code that is not here: {error}") from None
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{path} is damaged: {error!r}") from None
    if foreign and (needs_all or isinstance(content, Foreign)):
        raise Untrusted(path, foreign)
    return content
