"""A page's candidates as numbers, made from the text that the shopper has been shown and nothing else."""

import functools
import itertools
import re

import numpy as np

from rllib_envs.core.compiled import Array
from rllib_envs.tasks.webshop.analyzer import analyse
from rllib_envs.tasks.webshop.session import BUY, PREVIOUS, Session

CANDIDATES = 64
NAMES = (
    *("result", "option", "buy", "back"),
    *("rank", "words_in_title", "pairs_in_title", "behind_best_title", "within_cap", "cap_headroom"),
    *("opened", "options_offered", "offers_all_options"),
    *("named", "mentioned", "group_settled"),
    *("wants_options", "options_chosen", "elapsed", "products_opened"),
)
_PRODUCT, _VISIT, _OPTION, _PROGRESS = slice(4, 10), slice(10, 13), slice(13, 16), slice(16, 20)
_CAP = re.compile(r", and price lower than ([\d.]+) dollars$")
_GROUP = re.compile(r"(?: with|, and) ((?:(?! with )[^,:])+): ")


@functools.lru_cache(maxsize=1 << 14)
def _phrases(text: str) -> tuple[frozenset[str], frozenset[tuple[str, str]]]:
    terms = analyse(text)
    return frozenset(terms), frozenset(itertools.pairwise(terms))


def is_named(instruction: str, group: str, value: str) -> bool:
    return f" {group}: {value}," in f"{instruction},"


def is_mentioned(instruction: str, value: str) -> bool:
    return f" {value} " in f"{instruction.lower().replace(',', ' ')} "


class Shopper:
    """Reads the instruction and the first page of results once, and remembers the products it has opened."""

    def __init__(self, session: Session) -> None:
        self.session, self._instruction = session, session.goal.instruction
        cap = _CAP.search(self._instruction)
        request = self._instruction[: cap.start()] if cap else self._instruction
        groups = list(_GROUP.finditer(request))
        self._requested = len(groups)
        words, pairs = _phrases(request[: groups[0].start() if groups else None].removeprefix("Find me"))
        self._numbers = session.shown_results
        self._results = np.zeros((len(self._numbers), len(NAMES)), np.float32)
        for rank, product in enumerate(map(session.catalogue.product, self._numbers)):
            title_words, title_pairs = _phrases(product.name)
            headroom = float(cap[1]) - product.prices[0] if cap else 20.0
            self._results[rank, _PRODUCT] = (
                1 / (rank + 1),
                len(words & title_words) / max(len(words), 1),
                len(pairs & title_pairs) / max(len(pairs), 1),
                0,
                headroom >= 0,
                min(max(headroom, 0) / 40, 2),
            )
        overlap = self._results[:, NAMES.index("words_in_title")]
        self._results[:, NAMES.index("behind_best_title")] = overlap.max(initial=0) - overlap
        self._options: dict[int, tuple[list[str], list[tuple[str, str]], Array]] = {}
        self.labels: list[str] = []
        self._steps_before = session.steps  # on the text pages, the search

    def observe(self, out: Array) -> None:
        """Fills CANDIDATES rows of features and then their mask, and sets `labels` to what each clicks."""
        session, chosen = self.session, 0.0
        out[:] = 0
        rows = out[:-CANDIDATES].reshape(CANDIDATES, -1)
        if session.page == "results":
            self.labels = list(session.links()) or [""]  # some action has to be allowed
            rows[: len(self._results)] = self._results
            rows[: len(self._results), 0] = 1
        else:
            labels, choices, naming = self._read_options()
            self.labels = [BUY, PREVIOUS, *labels]
            settled = {
                group
                for (group, value), row in zip(choices, naming, strict=True)
                if row.any() and session.selected.get(group) == value
            }
            rows[: len(self.labels)] = self._results[self._numbers.index(session.number)]
            rows[0, 2] = rows[1, 3] = 1
            options = rows[2 : len(self.labels)]
            options[:, 1] = 1
            options[:, _OPTION] = np.column_stack([naming, [group in settled for group, _ in choices]])
            chosen = len(settled) / max(self._requested, len(settled), 1)
        elapsed = (session.steps - self._steps_before) / (session.arguments.max_steps or 100)
        rows[: len(self.labels), _PROGRESS] = (
            self._requested > 0,
            chosen,
            min(elapsed, 1),
            len(session.opened) / 5,
        )
        out[-CANDIDATES:][: len(self.labels)] = 1

    def _read_options(self) -> tuple[list[str], list[tuple[str, str]], Array]:
        session, instruction = self.session, self._instruction
        if session.number not in self._options:
            links = {
                label: choice for label, choice in session.links().items() if label not in session.buttons()
            }
            # An instruction that names groups is read exactly; a person's can only mention values.
            naming = {
                label: (
                    is_named(instruction, *choice),
                    f": {choice[1]}," in f"{instruction},"
                    if self._requested
                    else is_mentioned(instruction, choice[1]),
                )
                for label, choice in links.items()
            }
            labels = list(links)
            if len(labels) > CANDIDATES - 2:
                labels = sorted(labels, key=lambda label: not any(naming[label]))[: CANDIDATES - 2]
            offered = min(
                len({links[label][0] for label in labels if any(naming[label])}) / max(self._requested, 1), 1
            )
            self._results[self._numbers.index(session.number), _VISIT] = 1, offered, offered == 1
            table = np.array([naming[label] for label in labels], np.bool_).reshape(-1, 2)
            self._options[session.number] = labels, [links[label] for label in labels], table
        return self._options[session.number]
