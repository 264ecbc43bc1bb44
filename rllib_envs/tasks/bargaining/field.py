"""Sessions in NegMAS: its domain files, the competitions' agents, and what is done when one fails."""

import collections
import contextlib
import io
import signal
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rllib_envs.core.streams import SEEDS, derive_seed
from rllib_envs.tasks.bargaining.agenda import Agenda
from rllib_envs.tasks.bargaining.domains import frontier_of
from rllib_envs.utils.errors import InputError, unknown
from rllib_envs.utils.extras import require
from rllib_envs.utils.files import digest_of, visible_files
from rllib_envs.utils.imports import cause_of, import_named

_GENIUS, _NEGOLOG = "negmas_genius_agents", "negmas_negolog"
PACKAGES = ("negmas", _GENIUS, _NEGOLOG)
FIELD = {
    **dict.fromkeys(("Atlas3", "AgentK", "CUHKAgent", "Caduceus", "AgentGG"), _GENIUS),
    **dict.fromkeys(("HardHeaded", "PonPokoAgent", "MICROAgent", "BoulwareAgent"), _NEGOLOG),
    **dict.fromkeys(("AhBuNeAgent", "YXAgent", "HybridAgent"), _NEGOLOG),
}
HANGS_ALLOWED = 2  # on one domain, after which an agent forfeits its other sessions there


class Entrant(NamedTuple):
    name: str
    make: Callable[[], Any]
    is_ours: bool = False


class Session(NamedTuple):
    """The utilities are the opener's and then the other's. A session that failed ends with no deal."""

    utilities: Sequence[float]
    agreement: bool = False
    rounds: int = 0
    culprit: str | None = None
    cause: str | None = None


Pairing: TypeAlias = tuple[Entrant, Entrant, int]  # who opens, who answers, and the opener's profile


def agent_named(name: str) -> Entrant:
    if known := next((each for each in FIELD if each.lower() == name.lower()), None):
        return Entrant(known, getattr(require(FIELD[known], "anac"), known))
    if ":" not in name:
        raise InputError(f"{unknown('opponent', name, FIELD)} (any other is written module:Class)")
    found = import_named(name, Path.cwd(), "the opponent")
    if not isinstance(found, type) or not issubclass(found, require("negmas", "anac").Negotiator):
        raise InputError(f"the opponent {name} is not a class of NegMAS negotiator")
    return Entrant(name, found)


class Domain:
    """A folder that NegMAS reads, with each profile scaled to a best outcome of 1, and with no discount."""

    def __init__(self, folder: Path, name: str, files: Sequence[Path]) -> None:
        self.name, self.digests = name, [digest_of(file) for file in files]
        is_genius = any(file.suffix.lower() == ".xml" for file in files)
        try:
            scenario = require("negmas.inout", "anac").Scenario.load(folder, ignore_discount=True)
            if scenario is None or len(scenario.ufuns) != 2:
                raise InputError("it needs one domain file and two profiles")
            self.space = scenario.outcome_space
            self._agenda = agenda = Agenda(self.space)
            self.ufuns = [_scaled(ufun, agenda, is_genius) for ufun in scenario.ufuns]
            utilities = np.array([agenda.utilities(ufun) for ufun in self.ufuns])
        except Exception as error:  # NegMAS's readers raise whatever a bad file leads to
            raise InputError(f"cannot play the domain in {folder}: {cause_of(error)}") from None
        self.reserved = np.array([ufun.reserved_value for ufun in self.ufuns], np.float64)
        self.frontiers = [frontier_of(utilities[order], self.reserved[order]) for order in ([0, 1], [1, 0])]
        self._hangs = collections.Counter[str]()

    def play(self, pairing: Pairing, rounds: int, timeout: float) -> Session:
        *entrants, profile = pairing
        order = [profile, 1 - profile]
        no_deal, ufuns = self.reserved[order].tolist(), [self.ufuns[each] for each in order]
        for entrant in entrants:
            if self._hangs[entrant.name] >= HANGS_ALLOWED:
                return Session(no_deal, culprit=entrant.name, cause="forfeited after hanging")
        # All of ours meet the same luck.
        seed = derive_seed(self.digests, profile, [None if each.is_ours else each.name for each in entrants])
        require("negmas.helpers.rand", "anac").seed_all(seed % SEEDS)
        mechanism = require("negmas.sao", "anac").SAOMechanism(
            outcome_space=self.space, n_steps=rounds, sync_calls=True
        )
        agents: list[Any] = []
        try:
            with _quietly(), _time_limit(timeout):
                for entrant, ufun in zip(entrants, ufuns, strict=True):
                    agents.append(entrant.make())
                    mechanism.add(agents[-1], ufun=ufun)
                state = mechanism.run()
        except (Exception, SystemExit, _Hung) as error:
            seat = _seat_that_raised(error, agents, 0 if entrants[1].is_ours else 1)
            if entrants[seat].is_ours and not isinstance(error, _Hung):
                raise
            self._hangs[entrants[seat].name] += isinstance(error, _Hung)
            cause = f"hung for {timeout:g} s" if isinstance(error, _Hung) else f"raised {cause_of(error)}"
            return Session(no_deal, culprit=entrants[seat].name, cause=cause)
        finally:
            for ufun, reserved in zip(ufuns, no_deal, strict=True):  # an agent may have changed its own
                ufun.reserved_value = reserved
        if self._agenda.number_of(state.agreement) is None:
            return Session(no_deal, False, state.step)
        return Session([float(ufun(state.agreement)) for ufun in ufuns], True, state.step)


def _scaled(ufun: Any, agenda: Agenda, is_genius: bool) -> Any:
    utilities = agenda.utilities(ufun)
    if not np.isfinite(utilities).all() or utilities.max() <= 0:
        raise InputError("each profile needs a finite utility for every outcome, and a best one above 0")
    reserved, best = ufun.reserved_value, float(utilities.max())
    if reserved is None or not np.isfinite(reserved):
        reserved = min(utilities.min(), 0) / best
    elif not (is_genius and 0 <= reserved <= 1):  # Genius's files give it as a share of the best already
        reserved /= best
    scaled = ufun.scale_by(1 / best)
    scaled.reserved_value = float(reserved)
    return scaled


def domains_in(folder: Path) -> list[Domain]:
    """The folder itself and those within it, at any depth, that have XML or YAML files."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give one that holds a domain, or a folder of those")
    files = collections.defaultdict[Path, list[Path]](list)
    for file in visible_files(folder):
        # NegMAS keeps its own notes on a domain under names that begin with an underscore.
        is_note = any(part.startswith("_") for part in file.relative_to(folder).parts)
        if file.suffix.lower() in (".xml", ".yml", ".yaml") and not is_note:
            files[file.parent].append(file)
    if not files:
        raise InputError(
            f"{folder} has no domain: a folder with a domain file and two profiles, in XML or YAML"
        )
    return [
        Domain(each, each.relative_to(folder).as_posix() if each != folder else folder.resolve().name, inside)
        for each, inside in files.items()
    ]


class _Hung(BaseException):
    """It is not an `Exception`, which an agent might catch."""


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _Hung

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)  # and again, for an agent that catches everything
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _seat_that_raised(error: BaseException, agents: Sequence[object], stranger: int) -> int:
    """If neither was being made or was moving, the mechanism failed on a move, which is put down to the stranger."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for seat, agent in enumerate(agents):
            if frame.f_locals.get("self") is agent:
                return seat
    return len(agents) if len(agents) < 2 else stranger
