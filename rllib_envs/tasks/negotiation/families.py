"""The families of simulated suppliers, as ranges of traits, and the mixture that buyers train on."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from rllib_envs.text.replies import snake_case
from rllib_envs.utils.errors import NotApplicable, refuse_unknown

SCRIPT, MIXTURE, AGENT = "script", "mixture", "agent"  # the last is the duel's own supplier
LABEL = "supplier_family"
MAX_CONCESSION = 0.95

Trait = float | tuple[float, float]  # each episode draws its own from a range


class Family(NamedTuple):
    """Concessions and noise are shares of the opening margin, which is the opening quote less the floor."""

    depth: Trait | None = 0.0  # what it concedes by the clock alone; None is the scenario's generosity
    exponent: Trait | None = 1.0  # drawn log-uniformly; None is the scenario's
    lumps: Trait = 0.0  # if set, its clock moves in only this many jumps, rounded down
    retraction: Trait = 0.0  # the share of its concession that it takes back in each of the last rounds
    gift: Trait = 0.0  # what it concedes at once
    reciprocity: Trait = 0.0  # what it concedes for each unit of money that the buyer does
    token: Trait = 0.0  # what it concedes for any better offer, however little better
    split: Trait = 0.0  # the share of the gap to the buyer's offer that it gives in each round
    limit: Trait = MAX_CONCESSION  # the most that it ever concedes
    openness: Trait = 1.0  # from 0, for the scenario's candour, to 1 or more, for quoting what it would take
    noise: Trait = 0.0  # the most by which a quote is above what it would otherwise be
    floor_shift: Trait = 0.0  # in spans from the target to the worst price
    heed: Trait = 0.0  # how much tone and rapport matter: 1 is as to the script, and below 0 the reverse
    firmness: Trait = 1.0  # multiplies the scenario's firm factor
    temper: Trait = 0.0  # the chance that it takes offence, and answers each kind of move as the script does
    last_word: Trait = 0.0  # if set, it takes no offer in the last round while its quote is within the budget
    whim: Trait = 0.0  # the chance in each round that it quotes a package of its own choice


_SCRIPT = Family(depth=None, exponent=None, openness=0.0, heed=1.0, temper=1.0)
_UNKNOWN = Family(
    openness=(0.0, 2.0), noise=(0.0, 0.03), floor_shift=(-0.22, 0.22), temper=0.25, last_word=1.0
)
_OPEN = Family(floor_shift=(-0.1, 0.1))

FAMILIES = {
    SCRIPT: _SCRIPT,
    # The mixture draws from these. Each has the last word, or a buyer would learn to stake a sure deal on its guess.
    "strict": _SCRIPT._replace(last_word=1.0),
    "moody": _SCRIPT._replace(
        last_word=1.0,
        depth=(0.4, 0.9),
        exponent=(0.5, 2.0),
        openness=(0.0, 0.4),
        floor_shift=(-0.22, 0.22),
        heed=(0.0, 1.0),
        firmness=(0.4, 1.1),
    ),
    "time_based": _UNKNOWN._replace(depth=(0.15, 1.0), exponent=(1 / 6, 6.0)),
    "reciprocal": _UNKNOWN._replace(
        depth=(0.0, 0.1), gift=(0.0, 0.2), reciprocity=(0.5, 1.5), limit=(0.6, 0.95)
    ),
    "token": _UNKNOWN._replace(gift=(0.0, 0.15), token=(0.04, 0.18), limit=(0.6, 0.95)),
    "erratic": _UNKNOWN._replace(depth=(0.15, 1.0), exponent=(1 / 6, 6.0), noise=(0.0, 0.3), whim=(0.0, 1.0)),
    # Well-known cases, which are like some of those.
    "low_floor": _SCRIPT._replace(floor_shift=-0.175),
    "high_floor": _SCRIPT._replace(floor_shift=0.175),
    "deaf": _SCRIPT._replace(heed=0.0),
    "boulware": Family(depth=0.9, exponent=5.0),
    "linear": Family(depth=0.9),
    "conceder": Family(depth=0.9, exponent=1 / 3),
    "tit_for_tat": Family(gift=0.1, reciprocity=1.0, limit=0.9),
    "hardliner": Family(depth=0.25),
    # Each of these does something that no family above does, so they test a buyer on what it never met.
    "stepwise": _OPEN._replace(depth=(0.4, 0.9), lumps=(2.0, 4.0)),
    "retracting": _OPEN._replace(depth=(0.5, 0.9), exponent=0.5, retraction=(0.1, 0.3)),
    "splitter": _OPEN._replace(split=(0.15, 0.5), limit=(0.5, 0.9)),
    "opportunist": _OPEN._replace(depth=(0.6, 1.0), reciprocity=(-0.8, -0.3)),
    "contrary": _OPEN._replace(depth=(0.5, 0.9), heed=(-1.0, -0.5)),
}
HELD_OUT = ("stepwise", "retracting", "splitter", "opportunist", "contrary")
MIXED = {
    "strict": 0.38,
    "moody": 0.07,
    "time_based": 0.16,
    "reciprocal": 0.13,
    "token": 0.21,
    "erratic": 0.05,
}


def read_names(given: object, known: Sequence[str]) -> object:
    """One name, several with commas between them, or a list."""
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, list | tuple):
        return given
    spelt = [snake_case(str(name).strip()) for name in names]
    refuse_unknown("supplier", spelt, known)
    return spelt


def require_script(what: str, names: Sequence[str]) -> None:
    if {*names} != {SCRIPT}:
        raise NotApplicable(f"{what} knows only the script; set env_config.suppliers=script")


def chances(names: Sequence[str]) -> dict[str, float]:
    """Each name is as likely as the others, and the mixture divides its part among its families."""
    shares = collections.defaultdict[str, float](float)
    for name in names:
        for family, share in MIXED.items() if name == MIXTURE else [(name, 1.0)]:
            shares[family] += share / len(names)
    return dict(shares)
