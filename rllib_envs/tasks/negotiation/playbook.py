"""A few rules in money that a person can follow in a call. They are fitted, and then tested, by playing them."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from rllib_envs.core.charts import Table
from rllib_envs.core.compiled import Array, borrowing
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import contracts, language, rules
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, FIRM, MAKE_OFFER, WARM
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of

SECTION = "Playbook"
_FITTING_TALKS, _BANDS, _MOST_STAGES = 1500, 3, 6
_OPENING_CUT, _ACCEPT_AT, _POSITIONS = range(3)  # a band's columns; a position for each issue comes last
_CUT, _TONE = range(2)  # a stage's

_Settings = tuple[int, ...]  # every band's columns, and then every stage's


@dataclasses.dataclass(frozen=True)
class Playbook:
    """A band is a range of what the extras are worth, and a stage is a run of rounds. Prices are in ticks."""

    scenario: Scenario
    edges: Array  # between the bands, in money
    bands: Array
    stages: Array  # the first is the opening round, whose cut is the band's
    stage_of: Array  # each round but the last

    def grades(self, game: Negotiation) -> Array:
        """What following it earns in each of the episodes that this game has just begun."""
        positions = self.bands[:, _POSITIONS:]
        packages = np.array([contracts.package_of(enumerate(row)) for row in positions])
        band_of = np.searchsorted(self.edges, game.slots["total_weight"] * self.scenario.span, "right")
        grades, by_round = np.empty(game.size), self.stages[self.stage_of]
        _follow(game.terms, game.slots.copy(), band_of, self.bands, packages, by_round, grades)
        return grades

    def tables(self, note: str) -> list[Table]:
        scenario, has_issues = self.scenario, bool(issues_of(self.scenario))
        openings = [
            [worth, self._package(band), self._offer(band[_OPENING_CUT]), self._price(band[_ACCEPT_AT])]
            for worth, band in zip(self._worths(), self.bands, strict=True)
        ]
        headings = [
            "If all the extras are worth",
            "ask for a quote on",
            "open with",
            "later, accept at or under",
        ]
        steps = [["1", language.TONES[self.stages[0, _TONE]], "open as the other table says"]]
        for number, (cut, tone) in enumerate(self.stages[1:], 1):
            first, last = np.flatnonzero(self.stage_of == number)[[0, -1]] + 1
            rounds = str(first) if first == last else f"{first} to {last}"
            steps.append([rounds, language.TONES[tone], f"offer {self._offer(cut)}"])
        budget = scenario.money(scenario.budget)
        steps.append([str(scenario.rounds), "warm", f"accept any quote up to {budget}, or else offer that"])
        limits = f"The quote is the one that stands in that round. Never offer over {budget}, nor under {self._price(0)}."
        if has_issues:
            limits += (
                " Every offer is for your package. If a quote is for another, ask again for one on yours."
            )
            note += " The extras' worth is what the last value of every issue is worth to you, added up."
        start = 0 if has_issues else 2
        return [
            Table("How to open", headings[start:], [row[start:] for row in openings], note, SECTION),
            Table("Round by round", ["round", "tone", "unless you accept"], steps, limits, SECTION),
        ]

    def _worths(self) -> list[str]:
        if not (edges := [*map(self.scenario.money, self.edges.tolist())]):
            return ["any amount"]
        between = [f"{low} to {high}" for low, high in itertools.pairwise(edges)]
        return [f"under {edges[0]}", *between, f"{edges[-1]} or more"]

    def _package(self, band: Array) -> str:
        issues = issues_of(self.scenario)
        return ", ".join(issue.in_words(issue.values[band[_POSITIONS + issue.place]]) for issue in issues)

    def _price(self, ticks: int) -> str:
        return self.scenario.money(self.scenario.price_at(int(ticks)))

    def _offer(self, cut: int) -> str:
        amount = self.scenario.money(self.scenario.price_at(abs(int(cut))) - self.scenario.target)
        return f"the quote {'less' if cut >= 0 else 'plus'} {amount}"


@borrowing
def _follow(
    all_terms: Array,
    slots: Array,
    band_of: Array,
    bands: Array,
    packages: Array,
    by_round: Array,
    grades: Array,
) -> None:
    terms = all_terms[0]
    for index in range(len(slots)):
        slot, band = slots[index], band_of[index]
        while not slot.done:
            is_quoted = slot.round > 0 and slot.quote_package == packages[band]
            move, tone, price = MAKE_OFFER if is_quoted else BUNDLE, WARM, terms.budget
            if slot.round + 1 == terms.rounds:
                move = ACCEPT if slot.quote <= terms.budget else move
            elif is_quoted and slot.quote <= bands[band, _ACCEPT_AT]:
                move = ACCEPT
            else:
                cut = by_round[slot.round, _CUT] if slot.round else bands[band, _OPENING_CUT]
                tone, price = by_round[slot.round, _TONE], min(max(slot.quote - cut, 0), terms.budget)
            rules.play_round(terms, slot, move, tone, price, packages[band])
        grades[index] = contracts.grade(terms, slot)


def fit(played: Negotiation) -> Playbook:
    """The best rules against this game's suppliers that steps in one setting at a time can find."""
    game, scenario = played.like(_FITTING_TALKS), played.scenario
    game.seed(derive_seed("playbook"))
    game.reset()
    terms, worths = game.terms[0], game.slots["total_weight"] * scenario.span
    thirds = np.quantile(worths, np.arange(1, _BANDS) / _BANDS).round(scenario.places)
    edges = np.unique(thirds[(thirds > worths.min()) & (thirds < worths.max())])
    middle = np.arange(scenario.rounds - 2)
    stage_of = np.array([0, *1 + middle * min(len(middle), _MOST_STAGES) // max(len(middle), 1)])
    budget, lasts = int(terms["budget"]), (terms["options"][: terms["issues"]] - 1).tolist()
    band_count, stage_count = len(edges) + 1, int(stage_of[-1]) + 1
    # Each setting's least and most, and whether it is a price.
    ranges = [(-budget, budget, True), (0, budget, True), *((0, last, False) for last in lasts)] * band_count
    ranges += [(1, max(budget, 1), True), (WARM, FIRM, False)] * stage_count

    def playbook(settings: _Settings) -> Playbook:
        bands, stages = np.split(np.array(settings), [-2 * stage_count])
        return Playbook(scenario, edges, bands.reshape(band_count, -1), stages.reshape(-1, 2), stage_of)

    @functools.cache
    def grade(settings: _Settings) -> float:
        return float(playbook(settings).grades(game).mean())

    def climb(first_cut: int, last_cut: int) -> _Settings:
        cuts = np.linspace(first_cut, last_cut, stage_count).round().clip(1).astype(int).tolist()
        band = (first_cut, budget // 3, *((last + 1) // 2 for last in lasts))
        best, stride = (
            band * band_count + tuple(each for cut in cuts for each in (cut, WARM)),
            budget // 8 + 1,
        )
        while stride:
            before = best
            for place in range(len(best)):
                best = max([best, *_moves(best, place, ranges[place], stride)], key=grade)
            stride //= 2 if best == before else 1
        return best

    starts = (budget // 2, budget // 10), (budget // 5, budget // 4)  # to give ground, or to hold it
    return playbook(max(itertools.starmap(climb, starts), key=grade))


def _moves(
    settings: _Settings, place: int, limits: tuple[int, int, bool], stride: int
) -> Iterator[_Settings]:
    least, most, is_price = limits
    for step in (stride, -stride) if is_price else (1, -1, 2, -2):
        if least <= settings[place] + step <= most:
            yield (*settings[:place], settings[place] + step, *settings[place + 1 :])
