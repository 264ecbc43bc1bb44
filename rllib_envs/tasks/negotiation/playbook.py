"""A few rules in money that a person can follow in a call. They are fitted, and then tested, by playing them."""

import dataclasses
import functools
import itertools

import numpy as np

from rllib_envs.core.charts import Table
from rllib_envs.core.compiled import Array, borrowing
from rllib_envs.core.streams import derive_seed
from rllib_envs.tasks.negotiation import contracts, language, rules
from rllib_envs.tasks.negotiation.contracts import ACCEPT, BUNDLE, FIRM, MAKE_OFFER, WARM
from rllib_envs.tasks.negotiation.games import Negotiation
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of

SECTION = "Playbook"
_BANDS, _MOST_STAGES = 3, 8
_NEGLIGIBLE = 2e-4  # of a grade
_OPENING_ANCHOR, _OPENING_TONE, _ACCEPT_AT, _POSITIONS = range(4)  # a band's columns; its package comes last
_TONE, _ANCHOR_IF_FALLEN, _ANCHOR = range(3)  # a stage's

_Settings = tuple[int, ...]  # the least fall, every band's columns, and then every stage's


@dataclasses.dataclass(frozen=True)
class Playbook:
    """Each offer is halfway between an anchor and the quote. Prices are in ticks.

    A band is a range of what the extras are worth. A stage is a run of rounds between the first and the last.
    """

    scenario: Scenario
    edges: Array  # between the bands, in money
    stage_of: Array  # each of those rounds
    least_fall: int  # that counts as one
    bands: Array
    stages: Array

    def grades(self, game: Negotiation) -> Array:
        """What following it earns in each of the episodes that this game has just begun."""
        packages = np.array([contracts.package_of(enumerate(row)) for row in self.bands[:, _POSITIONS:]])
        band_of = np.searchsorted(self.edges, game.slots["total_weight"] * self.scenario.span, "right")
        grades, by_round = np.empty(game.size), self.stages[self.stage_of]
        _follow(game.terms, game.slots, band_of, self.bands, packages, by_round, self.least_fall, grades)
        return grades

    def tables(self, note: str) -> list[Table]:
        scenario, budget = self.scenario, self.scenario.money(self.scenario.budget)
        headings = [
            "If the extras are worth",
            "ask for a quote on",
            "offer",
            "tone",
        ]
        openings = [[*headings, "later, accept at or under"]]
        for worth, band in zip(self._worths(), self.bands, strict=True):
            opening = self._offer(band[_OPENING_ANCHOR]), language.TONES[band[_OPENING_TONE]]
            openings.append([worth, self._package(band), *opening, self._price(band[_ACCEPT_AT])])
        steps = []
        for number, (tone, *anchors) in enumerate(self.stages):
            first, last = np.flatnonzero(self.stage_of == number)[[0, -1]] + 2
            rounds = str(first) if first == last else f"{first} to {last}"
            steps.append([rounds, language.TONES[tone], *map(self._offer, anchors)])
        steps.append([str(scenario.rounds), "warm", *[f"accept up to {budget}, or else offer that"] * 2])
        fall = scenario.money(scenario.price_at(self.least_fall) - scenario.target)
        limits = (
            "This is what to offer, unless the other table says to accept. Round each offer down "
            f"to a tick, and keep it between {self._price(0)} and {budget}."
        )
        if issues_of(scenario):
            limits += (
                " Every offer is for your package. If a quote is for another, ask again for one on yours."
            )
            note += " The extras' worth is what each issue's last value is worth to you, added up."
        else:
            openings = [row[2:] for row in openings]
        columns = ["round", "tone", f"if the quote has just fallen by {fall} or more", "if it has not"]
        return [
            Table("How to open", openings[0], openings[1:], note, SECTION),
            Table("Round by round", columns, steps, limits, SECTION),
        ]

    def _worths(self) -> list[str]:
        if not (edges := [*map(self.scenario.money, self.edges.tolist())]):
            return ["any amount"]
        between = [f"{low} to {high}" for low, high in itertools.pairwise(edges)]
        return [f"under {edges[0]}", *between, f"{edges[-1]} or more"]

    def _package(self, band: Array) -> str:
        issues = issues_of(self.scenario)
        return ", ".join(issue.in_words(issue.values[band[_POSITIONS + issue.place]]) for issue in issues)

    def _offer(self, anchor: int) -> str:
        return f"halfway from {self._price(anchor)} to the quote"

    def _price(self, ticks: int) -> str:
        return self.scenario.money(self.scenario.price_at(int(ticks)))


@borrowing
def _follow(
    all_terms: Array,
    slots: Array,
    band_of: Array,
    bands: Array,
    packages: Array,
    by_round: Array,
    least_fall: int,
    grades: Array,
) -> None:
    """It leaves each slot ready to play the same episode again."""
    terms = all_terms[0]
    for index in range(len(slots)):
        slot, band, stream = slots[index], band_of[index], slots[index].stream
        while not slot.done:
            is_quoted = slot.round > 0 and slot.quote_package == packages[band]
            move, tone, price = MAKE_OFFER if is_quoted else BUNDLE, WARM, terms.budget
            if slot.round + 1 == terms.rounds:
                move = ACCEPT if slot.quote <= terms.budget else move
            elif is_quoted and slot.quote <= bands[band, _ACCEPT_AT]:
                move = ACCEPT
            else:
                tone, anchor = bands[band, _OPENING_TONE], bands[band, _OPENING_ANCHOR]
                if slot.round:
                    column = _ANCHOR_IF_FALLEN if slot.previous_quote - slot.quote >= least_fall else _ANCHOR
                    tone, anchor = by_round[slot.round - 1, _TONE], by_round[slot.round - 1, column]
                price = min(max((anchor + slot.quote) // 2, 0), terms.budget)
            rules.play_round(terms, slot, move, tone, price, packages[band])
        grades[index], slot.stream = contracts.grade(terms, slot), stream
        contracts.open_talks(slot)


def fit(played: Negotiation) -> Playbook:
    """The best rules in as many other talks of this game that steps in one setting at a time can find."""
    game, scenario = played.like(played.size), played.scenario
    game.seed(derive_seed("playbook"))
    game.reset()
    terms, worths = game.terms[0], game.slots["total_weight"] * scenario.span
    thirds = np.quantile(worths, np.arange(1, _BANDS) / _BANDS).round(scenario.places)
    edges = np.unique(thirds[(thirds > worths.min()) & (thirds < worths.max())])
    band_count, stage_count = len(edges) + 1, min(scenario.rounds - 2, _MOST_STAGES)
    stage_of = np.linspace(0, stage_count, scenario.rounds - 2, endpoint=False).astype(int)
    budget, lasts = int(terms["budget"]), (terms["options"][: terms["issues"]] - 1).tolist()
    # Each setting's least and most, and whether it is a price.
    anchor, tone = (max(-budget, scenario.ticks_down(0) + 1), budget, True), (WARM, FIRM, False)
    band_ranges = [anchor, tone, (0, budget, True), *((0, last, False) for last in lasts)]
    ranges = [(1, max(budget, 1), True), *band_ranges * band_count, *[tone, anchor, anchor] * stage_count]

    def playbook(settings: _Settings) -> Playbook:
        bands, stages = np.split(np.array(settings[1:]), [len(band_ranges) * band_count])
        return Playbook(
            scenario, edges, stage_of, settings[0], bands.reshape(band_count, -1), stages.reshape(-1, 3)
        )

    @functools.cache
    def grade(settings: _Settings) -> float:
        return float(playbook(settings).grades(game).mean())

    def climb(first: int, last: int, share: float) -> _Settings:
        band = (max(first, anchor[0]), WARM, budget // 3, *(int(top * share) for top in lasts))
        anchors = np.linspace(0, last, stage_count).astype(int).tolist()
        best = (budget // 25 + 1, *band * band_count, *(n for each in anchors for n in (WARM, each, each)))
        stride = budget // 6 + 1
        while stride > budget // 100:
            before = grade(best)
            for place, (least, most, is_price) in enumerate(ranges):
                values = (
                    best[place] + step for step in ((0, stride, -stride) if is_price else (0, 1, -1, 2, -2))
                )
                best = max(
                    ((*best[:place], n, *best[place + 1 :]) for n in values if least <= n <= most), key=grade
                )
            stride //= 1 if grade(best) > before + _NEGLIGIBLE else 2
        return best

    best = max(climb(-budget // 3, budget // 2, 0.5), climb(budget // 3, budget // 4, 0.3), key=grade)
    # A limit that no quote reaches is no use in a call, so each is raised until that begins to cost.
    for place in range(1 + _ACCEPT_AT, 1 + len(band_ranges) * band_count, len(band_ranges)):
        limits = range(best[place], budget + 1, budget // 50 + 1)
        raised = ((*best[:place], limit, *best[place + 1 :]) for limit in limits)
        best = [each for each in raised if grade(each) >= grade(best) - _NEGLIGIBLE][-1]
    return playbook(best)
