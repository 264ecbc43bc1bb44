"""How a table's rows divide into episodes, and in what order they were played.

A column that is not read could show that this has gone wrong, so those with telling names are checked too.
"""

import contextlib
import re

import numpy as np
import pandas as pd

from rllib_envs.adapters.datasets.arguments import ColumnNames
from rllib_envs.adapters.datasets.cells import Cells
from rllib_envs.core.compiled import Array
from rllib_envs.utils.errors import InputError

# These match names in lower case, without their punctuation.
_ID = "(id|idx|index|no|nr|num|number|name|key)?"
_OTHER_NAMES = {
    "episode": f"(episode|eps?|traj|trajectory|mdp){_ID}",
    "step": f"(time)?step{_ID}|frame(idx|index)|sequencenumber",
    "terminated": "(is)?terminated|terminateds|terminals?|terminations?",
    "truncated": "(is|timelimit)?truncated|truncateds|truncations?|timeouts?",
}
_OWNER = f"{_OTHER_NAMES['episode']}|(rollout|session|game|match|run|trial|user|customer|patient|env|worker|agent){_ID}"
_CLOCK = "(wall|sim|event)?(time|timestamp|date|datetime|clock)(s|ms|ns|utc)?|ts|(created|logged|recorded)at"
_ORDER = f"{_OTHER_NAMES['step']}|{_CLOCK}|t|(global|env|episode)step|(time)?steps|(turn|round|tick|frame|day|seq){_ID}"
_END = "(is|next|episode)?(dones?|ends?|ended|finished|last|terminal)|gameover"
_FLAG = f"{_END}|{_OTHER_NAMES['terminated']}|{_OTHER_NAMES['truncated']}"
_SUMMARY = r"(.* )?(sub)?totals?:?|(sum|mean|average|all):?"
_ROUNDED_ID = r"\d[.,]\d{1,5}E\+[1-9]\d"


def _is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower())))


class TableLayout:
    """`order` lists the rows by episode and step, and `starts` says where in it each episode begins."""

    def __init__(self, cells: Cells, names: ColumnNames) -> None:
        self._cells, self._names = cells, names
        found = {role: self._column(role) for role in _OTHER_NAMES}
        episode, step = found["episode"], found["step"]
        self.next_observation = self._next_observation()
        read = (*names.observation, *names.action, names.reward, *filter(None, found.values()))
        places = {cells.place(name) for name in read}
        self._unread = [name for place, name in enumerate(cells.header) if place not in places]
        self._refuse_summaries(episode)
        self._read_flags(found["terminated"], found["truncated"])
        ends = self.terminated | self.truncated
        if not episode and not ends.any():
            self._check_unread_flags()
            raise InputError(
                f"{cells.path}: nothing tells its episodes apart. It needs a row for each step, and a column that "
                "columns.episode, columns.terminated or columns.truncated names"
            )
        self._owners = self._episode_numbers(episode) if episode else np.cumsum(ends) - ends
        times = cells.times(step) if step else np.arange(cells.count)
        self.order = np.lexsort((times, self._owners))
        self.starts = np.cumsum([0, *np.bincount(self._owners)])
        if "episode" not in names.model_fields_set and not (episode and step):
            self._check_unread_owners()
        if step:
            self._check_steps(step, times)
        elif "step" not in names.model_fields_set:
            self._check_unread_order()
        if episode and (early := ends[self.order[:-1]] & self._continues()).any():
            row = self.order[early.argmax()]
            raise InputError(
                f"{cells.where(row)}: episode {cells.labels(episode)[row]} has rows after its end; are they out "
                "of order, or do two episodes share that name?"
            )
        self._check_unread_flags()

    def _column(self, role: str) -> str | None:
        """The column is the one that the user names, or has the default name, or alone has a usual one."""
        name: str = getattr(self._names, role)
        if role in self._names.model_fields_set or self._cells.has(name):
            return name or None
        given = [getattr(self._names, other) for other in _OTHER_NAMES]
        named = {self._cells.place(name) for name in given if name and self._cells.has(name)}
        usual = [
            name
            for place, name in enumerate(self._cells.header)
            if place not in named and _is_named(name, _OTHER_NAMES[role])
        ]
        return usual[0] if len(usual) == 1 else None

    def _unread_like(self, pattern: str) -> list[str]:
        return [name for name in self._unread if _is_named(name, pattern)]

    def _next_observation(self) -> tuple[str, ...]:
        if "next_observation" not in self._names.model_fields_set:
            for form in ("next_{}", "{}_next", "new_{}"):
                names = tuple(map(form.format, self._names.observation))
                if all(map(self._cells.has, names)) and not {*names} & {*self._names.observation}:
                    return names
        return self._names.next_observation

    def _read_flags(self, terminated: str | None, truncated: str | None) -> None:
        self.terminated, self.truncated = self._flags(terminated), self._flags(truncated)
        # Beside a more exact flag, `done` stands for the other kind of ending.
        if terminated and _is_named(terminated, "(is|next)?dones?|islast"):
            self.terminated &= ~self.truncated
        elif truncated and _is_named(truncated, _END):
            self.truncated &= ~self.terminated

    def _flags(self, name: str | None) -> Array:
        if name is None:
            return np.zeros(self._cells.count, np.bool_)
        flags = self._cells.matrix([name])[:, 0]
        self._cells.refuse((flags != 0) & (flags != 1), f"{name} must be true, false, 1 or 0")
        return np.asarray(flags != 0)

    def _refuse_summaries(self, episode: str | None) -> None:
        """A spreadsheet labels a row of totals in its first column, or in the one that it groups by."""
        for name in dict.fromkeys(filter(None, (episode, self._cells.header[0]))):
            codes, texts = self._cells.texts(name)
            if len(texts):
                counts = np.bincount(codes[codes >= 0], minlength=len(texts))
                is_summary = texts.str.fullmatch(_SUMMARY, case=False).to_numpy(bool)
                is_number = texts.str.fullmatch(r"-?\d+").to_numpy(bool)
                if name == episode and counts[is_number].sum() > 0.9 * counts.sum():
                    is_summary = is_summary | ~is_number  # a total in any language
                self._cells.refuse(
                    (codes >= 0) & (is_summary & (counts == 1))[codes],
                    "this looks like a row of totals, and not a step; delete it",
                )

    def _episode_numbers(self, name: str) -> Array:
        cells = self._cells
        owners, _ = pd.factorize(cells.labels(name))
        cells.refuse(owners < 0, f"it has no {name!r}")
        codes, texts = cells.texts(name)
        if len(texts):
            is_rounded = texts.str.fullmatch(_ROUNDED_ID).to_numpy(bool)
            cells.refuse(
                is_rounded[codes], f"a spreadsheet has rounded this {name}; save that column as text"
            )
            plain = texts.str.casefold().str.strip().str.replace(r"^0+(\d+)$", r"\1", regex=True)
            cells.refuse(
                plain.duplicated().to_numpy(bool)[codes],
                f"this {name} differs from an earlier one only in letter case, spaces or leading zeros; write "
                "them alike if they are one episode, and rename one if not",
            )
        return np.asarray(owners)

    def _continues(self) -> Array:
        """This is true for each row in `order`, after the first, that is in the same episode as the one before."""
        return np.asarray(np.diff(self._owners[self.order]) == 0)

    def _refuse_within_episodes(self, is_wrong: Array, problem: str) -> None:
        self._cells.refuse(is_wrong & self._continues(), problem, self.order[1:])

    def _check_steps(self, name: str, times: Array) -> None:
        gaps = np.diff(times[self.order])
        self._refuse_within_episodes(
            gaps == 0,
            f"its episode already has this {name}; if files were joined, give their episodes different names",
        )
        # A clock need not tick evenly, and `next_observation` shows for itself whether a row is missing.
        is_count = not _is_named(name, _CLOCK) and times.dtype.kind == "f" and (times == np.rint(times)).all()
        if is_count and not self.next_observation:
            self._refuse_within_episodes(
                gaps > gaps[self._continues()].min(initial=np.inf),
                f"{name} jumps here, so rows are missing. Add them, or make what follows another episode. If "
                f'{name} only orders the rows, sort by it and set columns.step=""',
            )
            firsts = self.order[self.starts[:-1]]
            if (
                is_late := times[firsts] > times.min()
            ).mean() < 0.5:  # so the count restarts with each episode
                self._cells.refuse(
                    is_late,
                    f"its episode begins at a later {name} than the others. Is a row missing, or a name mistyped? "
                    'If not, sort the rows and set columns.step=""',
                    firsts,
                )

    def _check_unread_order(self) -> None:
        for name in self._unread_like(_ORDER):
            try:
                times = self._cells.times(name)
            except InputError:
                continue
            self._refuse_within_episodes(
                np.diff(times[self.order]) < 0,
                f'{name} runs backwards. Set columns.step="{name}" to order the steps by it, or columns.step="" '
                "if the rows are in order",
            )

    def _check_unread_owners(self) -> None:
        for name in self._unread_like(_OWNER):
            self._refuse_within_episodes(
                np.diff(pd.factorize(self._cells.labels(name))[0][self.order]) != 0,
                f'{name} changes within an episode. Set columns.episode="{name}", or to another column that '
                'has a value for each episode, or to "" if the end flags divide them',
            )
        self._refuse_within_episodes(
            np.diff(self._cells.file_numbers()[self.order]) != 0,
            "an episode runs on from another file. Set columns.episode to a column whose values no two episodes "
            'share, or to "" if the end flags divide them',
        )

    def _check_unread_flags(self) -> None:
        if {"terminated", "truncated"} & self._names.model_fields_set:
            return
        for name in self._unread_like(_FLAG):
            flags = None
            with contextlib.suppress(InputError):
                flags = self._flags(name)
            if flags is not None:
                self._cells.refuse(
                    flags & ~(self.terminated | self.truncated),
                    f'{name} ends an episode, but does not say how. Set columns.terminated="{name}" if those '
                    f'are real endings, or columns.truncated="{name}" if they are time limits',
                )
