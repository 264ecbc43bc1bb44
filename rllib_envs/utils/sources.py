"""Identifying a user's code by its content, so that an edit is noticed and a move is not."""

import ast
import functools
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from rllib_envs.utils.snapshots import snapshot

_STANDARD = sysconfig.get_path("stdlib")


def source_digest(modules: Iterable[str]) -> str | None:
    """Covers these imported modules and those that they import from beside them. Comments and layout do not count.

    Installed libraries and this package are left out, so it is None if nothing else is named.
    """
    roots = {path: root for name in modules for path, root in _editable_file(sys.modules.get(name))}
    waiting, texts = list(roots), []
    for path in waiting:
        try:
            tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError):  # it cannot have been imported as it is
            continue
        try:
            texts.append(ast.unparse(tree))
        except RecursionError:  # a generated formula can nest this deep
            texts.append(repr(path.read_bytes()))
        for imported in _imported_files(tree, path, roots[path]):
            if imported not in roots:
                roots[imported] = roots[path]
                waiting.append(imported)
    return hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()[:16] if texts else None


def callable_digest(given: object) -> str:
    """Covers a function, a class or an object: its source, and the values that it holds."""
    held = snapshot(given)
    while isinstance(given, functools.partial):
        given = given.func
    definition = given if inspect.isroutine(given) or inspect.isclass(given) else type(given)
    try:
        text = inspect.getsource(definition)  # which a notebook has too
    except (OSError, TypeError):
        code = getattr(definition, "__code__", None)
        text = repr(code and (code.co_code, [each for each in code.co_consts if not inspect.iscode(each)]))
    parts = definition.__qualname__, text, source_digest([definition.__module__]), _plain(held)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _plain(held: object) -> object:
    """An array's `repr` leaves most of it out."""
    if isinstance(held, dict):
        return {key: _plain(part) for key, part in held.items()}
    return held.tobytes() if hasattr(held, "tobytes") else held


def _editable_file(module: ModuleType | None) -> Iterator[tuple[Path, Path]]:
    """Yields the module's file and the folder that it was imported from, if it is the user's to edit."""
    file = getattr(module, "__file__", None) or ""
    name = getattr(module, "__name__", "")
    is_installed = file.startswith(_STANDARD) or {"site-packages", "dist-packages"} & {*Path(file).parts}
    if file.endswith(".py") and not is_installed and name.partition(".")[0] != "rllib_envs":
        yield Path(file), Path(file).parents[name.count(".") + (Path(file).stem == "__init__")]


def _imported_files(tree: ast.AST, path: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        names, start = [], root
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
            start = path.parents[node.level - 1] if node.level else root
        for name in names:
            place = start.joinpath(*name.split("."))
            if not name.startswith("rllib_envs"):
                yield from filter(Path.is_file, (place.with_name(f"{place.name}.py"), place / "__init__.py"))
