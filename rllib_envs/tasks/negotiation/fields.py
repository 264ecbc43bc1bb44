"""What the numeric games' observations and actions mean, for the manual and for exported policies."""

from collections.abc import Sequence

from rllib_envs.core.compiled import Record
from rllib_envs.core.fields import Field
from rllib_envs.tasks.negotiation import encoding, language
from rllib_envs.tasks.negotiation.duel_rules import BUYER
from rllib_envs.tasks.negotiation.scenario import Scenario, issues_of

_UNUSED = Field("unused", "always 0; the place of an issue that this scenario lacks")


def observed(scenario: Scenario, terms: Record, agent: int, mask_size: int) -> list[Field]:
    span, issues = scenario.span, issues_of(scenario)

    def amount(name: str, meaning: str, scale: float) -> Field:
        return Field(name, meaning, scale=scale / span)

    def price(name: str, meaning: str, scale: float, centre: float) -> Field:
        return Field(name, meaning, scale=scale / span, offset=-scale * (scenario.target / span + centre))

    quote = price("quote", "the standing quote", 4, 0.8)
    offer = price("offer", "the buyer's last offer; the number is 0 before the first", 4, 0.5)
    features = {
        11: Field("rapport", "1 if positive, -1 if negative, and 0 if neutral"),
        12: Field("raises", "the buyer's raises in a row, up to 2", scale=0.5),
        14: Field("over_budget", "1 if the quote is above the buyer's budget"),
    }
    if agent == BUYER:
        features |= {
            0: price("opening", "the opening quote", 4, 0.8),
            1: quote,
            2: amount("drop", "the opening less the quote", 5),
            3: amount("change", "the quote less the one before", 5),
            6: offer,
            13: Field("insulted", "1 if the last offer insulted the supplier"),
        }
    else:
        features |= {
            0: price("floor", "its own cost, on standard terms", 5, 0.3),
            3: offer,
            6: amount("margin", "its margin at that offer", 4),
            7: amount("change", "the offer less the one before", 5),
            8: quote,
            13: Field("offered", "1 once the buyer has made an offer"),
        }
    for issue in issues:
        quoted, offered, private = encoding.issue_features(agent, place := issue.place)
        step, name = float(terms["step"][place]), issue.name
        features[quoted] = Field(f"quoted_{name}", "the position of the quote's value, from 0", scale=step)
        features[offered] = Field(f"offered_{name}", "the same for the buyer's last offer", scale=step)
        features[private] = amount(
            f"{name}_cost", "what its last value costs", float(terms["cost_scale"][place])
        )
        if agent == BUYER:
            scale, offset = float(terms["weight_scale"][place]) / span, -float(terms["weight_shift"][place])
            features[private] = Field(
                f"{name}_worth", "what its last value is worth", scale=scale, offset=offset
            )
    if scenario.issues:
        last = encoding.feature_count(terms) - 1
        features[last - 1] = Field("exact_rapport", "rapport, from 0 to 1", scale=8, offset=-5)
        features[last] = Field(
            "concession", "the share of its margin that the script would have conceded", scale=5
        )
    return [
        Field("round", "the round, one-hot", size=encoding.round_slots(terms)),
        *(features.get(place, _UNUSED) for place in range(max(features) + 1)),
        *(
            [Field("mask", "1 for each option of each part that is allowed", size=mask_size)]
            if mask_size
            else []
        ),
    ]


def chosen(scenario: Scenario, terms: Record, agent: int, choices: Sequence[int]) -> list[Field]:
    tick, prices = scenario.tick, range(choices[2])
    price = Field("price", "the margin over cost, rounded up to a tick", options=[n * tick for n in prices])
    if agent == BUYER:
        meaning = "a base price; add half of what the package is worth, to the nearest tick, and cap it at the budget"
        meaning = "the price to offer" if scenario.issues or not issues_of(scenario) else meaning
        price = Field("price", meaning, options=[*map(scenario.price_at, prices)])
    by_part = {int(terms["part"][issue.place]): issue for issue in issues_of(scenario)}
    return [
        Field("move_type", "`accept` and `reject` ignore the price and the issues", options=language.MOVES),
        Field("tone", "the tone of the message", options=language.TONES),
        price,
        *(
            Field(by_part[part].name, "the value to offer", options=by_part[part].values)
            if part in by_part
            else _UNUSED
            for part in range(encoding.FIRST_ISSUE, len(choices))
        ),
    ]
