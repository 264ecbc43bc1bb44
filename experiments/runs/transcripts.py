"""A file of transcripts, which an evaluation adds to line by line and can go on from."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rllib_envs.adapters.episodes import FORMAT, Transcript
from rllib_envs.core.task import Metric
from rllib_envs.experiments.runs import upgrade
from rllib_envs.utils.errors import InputError
from rllib_envs.utils.files import checked_version, is_json, locked, to_json, whole_lines, writing

_IDENTITIES = {"episodes_id": "episodes have", "policy_id": "policy has"}


def read_transcripts(path: Path) -> Iterator[Transcript]:
    for number, line in enumerate(whole_lines(path), 1):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {number} of {path} is not a transcript: {error}") from None
        yield upgrade.transcript(checked_version(record, FORMAT, path))


def difference_of(about: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    """Says what tells two lines' evaluations apart. Their identities decide, where both have them."""
    differing = [key for key in about if key not in _IDENTITIES and about[key] != other.get(key, about[key])]
    described = f"its {differing[0]} differs" if differing else None
    if not other or not _IDENTITIES.keys() <= about.keys() & other.keys():
        return described if other else "it is not an evaluation's"
    changed = (f"the {what} changed since" for key, what in _IDENTITIES.items() if about[key] != other[key])
    return next((described or cause for cause in changed), None)


class TranscriptFile(contextlib.ExitStack):
    """Holds the file's lock. `about` tells this evaluation from others, and `planned` is its number of episodes."""

    def __init__(self, path: Path, about: Mapping[str, Any], metrics: Sequence[Metric], planned: int) -> None:
        super().__init__()
        self._path, self._planned = path, planned
        self._labels = [dataclasses.asdict(metric) for metric in metrics]
        self.about: dict[str, Any] = json.loads(to_json(about))
        with contextlib.ExitStack() as stack, writing(path):
            stack.enter_context(locked(path))
            self.earlier = list(read_transcripts(path))
            for transcript in self.earlier:
                theirs = transcript.get("evaluation") or {}
                if cause := difference_of(self.about, theirs):
                    raise InputError(
                        f"{path} holds something other than this evaluation ({cause}); choose another file"
                    )
                self.about |= {key: theirs[key] for key in theirs.keys() & {"is_ordered"}}
            self._end_last_line()
            self.enter_context(stack.pop_all())

    def add(self, transcript: Transcript) -> None:
        line = transcript | {"evaluation": self.about, "labels": self._labels, "planned": self._planned}
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            print(json.dumps(line), file=file)

    def _end_last_line(self) -> None:
        """Adds a newline that an editor dropped, or removes a line of ours that a kill cut short."""
        with self._path.open("a+b") as file:
            file.seek(0)
            last = collections.deque(file, 1)
            if not last or last[0].endswith(b"\n"):
                return
            if is_json(last[0]) or last[0].isspace():
                file.write(b"\n")
            elif b'{"version": '.startswith(last[0][:12]):
                file.truncate(file.tell() - len(last[0]))
            else:
                raise InputError(
                    f"{self._path} holds something other than this evaluation; choose another file"
                )
