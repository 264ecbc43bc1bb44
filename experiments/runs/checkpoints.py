"""A checkpoint's files, and telling a whole one from one that a kill, a full disk or a bad copy has damaged.

Only the files that were written with it are looked at, so whatever else lands in the folder changes nothing.
"""

import pickle
import pickletools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rllib_envs.experiments.runs import pickles
from rllib_envs.utils import trust
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import digest_of, read_record, replace_file, to_json, visible_files

MODULES_IN_CHECKPOINT = Path("learner_group", "learner", "rl_module")
MANIFEST = "manifest.json"
MANIFEST_FORMAT = 1
WRITER_FILE = "writer.json"  # in a run that was trained into object storage
CLASS_FILE, MODULE_STATE_FILE = "class_and_ctor_args.pkl", "module_state.pkl"
CONNECTORS = ("env_to_module_connector", "module_to_env_connector")

_NAME = re.compile(r"checkpoint_(\d+)")
_STATE_FILE = "algorithm_state.pkl"
_DAMAGE = (OSError, EOFError, ValueError, LookupError, TypeError, pickle.UnpicklingError)


def numbered_checkpoints(trial: Path) -> dict[Path, int]:
    """Whatever has the name of one of Tune's checkpoints, whole or not, in order."""
    found = {path: match for path in trial.glob("checkpoint_*") if (match := _NAME.fullmatch(path.name))}
    return {path: int(found[path][1]) for path in sorted(found, key=lambda path: int(found[path][1]))}


def write_manifest(checkpoint: Path, iteration: int, leaving_out: frozenset[Path] = frozenset()) -> None:
    files = [path for path in visible_files(checkpoint) if path not in {checkpoint / MANIFEST, *leaving_out}]
    digests = {path.relative_to(checkpoint).as_posix(): digest_of(path) for path in files}
    manifest = {"version": MANIFEST_FORMAT, "iteration": iteration, "sha256": digests}
    replace_file(checkpoint / MANIFEST, to_json(manifest))


def remember(checkpoint: Path) -> None:
    """Notes it as this user's own."""
    trust.remember(trust.listing(checkpoint, "*.pkl"))


def is_trusted(checkpoint: Path) -> bool:
    return trust.is_trusting() or trust.is_trusted(trust.listing(checkpoint, "*.pkl"))


def iteration_of(checkpoint: Path) -> int | None:
    """None unless the checkpoint is whole: by its manifest or, where it has none, by its own files."""
    try:
        if manifest := _manifest(checkpoint):
            is_whole = all(
                digest_of(checkpoint / name) == digest for name, digest in manifest["sha256"].items()
            )
            return int(manifest["iteration"]) if is_whole else None
        if (checkpoint.parents[1] / WRITER_FILE).exists():  # an upload may have stopped between any two files
            return None
        if all(map(_is_complete, _rllib_files(checkpoint))):
            return int(pickles.read_inertly(checkpoint / _STATE_FILE)[0]["training_iteration"])
    except InputError:
        raise
    except _DAMAGE:
        pass
    return None


def module_names(checkpoint: Path) -> list[str]:
    stored = pickles.read_inertly(checkpoint / MODULES_IN_CHECKPOINT / CLASS_FILE)[0]
    return sorted(stored["ctor_args_and_kwargs"][1]["rl_module_specs"])


def weight_files(checkpoint: Path) -> dict[str, Path]:
    return {
        name: checkpoint / MODULES_IN_CHECKPOINT / name / MODULE_STATE_FILE
        for name in module_names(checkpoint)
    }


def require_undamaged(checkpoint: Path) -> None:
    """For one that is named by its path. Without a manifest, its weights are all that it needs."""
    if _manifest(checkpoint) and iteration_of(checkpoint) is None:
        raise InputError(f"{checkpoint} is damaged: its files differ from those in its {MANIFEST}")


def require_safe_to_restore(checkpoint: Path) -> None:
    """RLlib unpickles every state in it, and no other file."""
    if not is_trusted(checkpoint):
        for path in checkpoint.rglob("[!.]*"):
            name = path.name.lower()  # as a Mac's disk would find it
            if name.endswith("state.pkl") and _begins_as_pickle(path):
                pickles.read(path, lambda: False)
            if name.endswith("state.msgpack"):  # whose arrays can hold pickles
                raise trust.Untrusted(checkpoint, [path.name])


def _begins_as_pickle(path: Path) -> bool:
    """No loader gets past a first byte that is no instruction, so such a stray file is harmless."""
    with path.open("rb") as file:
        return any(file.peek(1)[:1] == each.code.encode("latin-1") for each in pickletools.opcodes)


def _manifest(checkpoint: Path) -> dict[str, Any] | None:
    """A `manifest.json` that is not ours, or is itself damaged, proves nothing either way."""
    path = checkpoint / MANIFEST
    if (
        not path.is_file()
        or b'"sha256": {' not in (content := path.read_bytes())
        or not content.rstrip().endswith(b"}")
    ):
        return None
    return read_record(path, MANIFEST_FORMAT)


def _rllib_files(checkpoint: Path) -> Iterator[Path]:
    """Tune makes a checkpoint's folders first, and then fills them in any order."""
    yield from (checkpoint / name for name in (_STATE_FILE, CLASS_FILE, "rllib_checkpoint.json"))
    runners = [
        checkpoint / name for name in ("env_runner", "eval_env_runner") if (checkpoint / name).is_dir()
    ]
    connectors = [
        owner / name for owner in (checkpoint, *runners) for name in CONNECTORS if (owner / name).is_dir()
    ]
    modules = checkpoint / MODULES_IN_CHECKPOINT
    for folder in (*runners, *connectors, modules.parents[1], modules.parent):
        yield from (folder / name for name in ("state.pkl", CLASS_FILE, "metadata.json"))
    in_module = (MODULE_STATE_FILE, CLASS_FILE, "metadata.json")
    yield from (modules / name for name in in_module)
    yield from (modules / module / name for module in module_names(checkpoint) for name in in_module)


def _is_complete(path: Path) -> bool:
    content = path.read_bytes()
    if path.suffix == ".json":
        return content.rstrip().endswith(b"}")
    # Writes are cut between pages, so only there can a part happen to end like a whole.
    return content.endswith(pickle.STOP) and bool(len(content) % 4096 or all(pickletools.genops(content)))
