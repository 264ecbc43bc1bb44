"""The best buyer that sees no secrets, on price alone: a search over what it can believe.

The supplier's secrets are its opening margin M, its candour k and its firm factor. With a concession z, it takes
an offer D below the opening if D <= z M, is insulted if D > M + 0.05, and quotes z k M below the opening, to a
tick. The buyer's own moves fix z for each firm factor. So for each of those, a belief is one interval of M and one
of A = k M, and its probability has a closed form. Values here are expected grades times that probability.
"""

import math

import numpy as np

from rllib_envs.core.compiled import Array, Record, borrowing, compiled, recursive
from rllib_envs.tasks.negotiation import contracts, rules
from rllib_envs.tasks.negotiation.contracts import ACCEPT, FULL_RAPPORT, MAKE_OFFER, NEUTRAL, REJECT
from rllib_envs.tasks.negotiation.families import MAX_CONCESSION
from rllib_envs.tasks.negotiation.scenario import TOLERANCE

# A state is one row of numbers. From BELIEF on, it has these five for each firm factor.
ROUND, RAPPORT, RAISES, OFFER, QUOTE, INSULTED, CEILING, BELIEF = range(8)
Z, M_LOW, M_HIGH, A_LOW, A_HIGH = range(5)
WIDTH = BELIEF + 10
NO_OFFER = -1

KEY, VALUE, ACTION = range(3)  # the columns of the table of states that have been searched
UNKNOWN = -1  # as an action: the value is only an upper limit
_UNLIKELY = 1e-9
_NEGLIGIBLE = 1e-9


@compiled
def action_of(move: int, tone: int, price: int) -> int:
    return (price * 3 + tone) * 4 + move


@compiled
def parts_of(action: int) -> tuple[int, int, int]:
    return action % 4, action // 4 % 3, action // 12


@compiled
def _below(k_low: float, k_high: float, low: float, high: float, a: float) -> tuple[float, float]:
    """This integrates 1 and M, over low < M < high and the k with k M < a."""
    if a <= k_low * low:
        return 0.0, 0.0
    all_k, no_k = min(max(a / k_high, low), high), min(a / k_low, high)
    mass = (k_high - k_low) * (all_k - low) + a * math.log1p((no_k - all_k) / all_k) - k_low * (no_k - all_k)
    moment = (k_high - k_low) * (all_k - low) * (all_k + low) / 2 + (no_k - all_k) * (
        a - k_low * (no_k + all_k) / 2
    )
    return mass, moment


@borrowing
def _chance(terms: Record, rows: Array, row: int, at: int, low: float, high: float) -> tuple[float, float]:
    """This gives the probability of one firm factor's belief with M between these, and M's integral there."""
    low, high = max(low, rows[row, at + M_LOW]), min(high, rows[row, at + M_HIGH])
    if high <= low or rows[row, at + A_HIGH] <= rows[row, at + A_LOW]:
        return 0.0, 0.0
    k_low, k_high = terms.candour[0], terms.candour[1]
    upper = _below(k_low, k_high, low, high, rows[row, at + A_HIGH])
    lower = _below(k_low, k_high, low, high, rows[row, at + A_LOW])
    density = 0.5 / ((k_high - k_low) * (terms.floor[1] - terms.floor[0]))
    return (upper[0] - lower[0]) * density, (upper[1] - lower[1]) * density


@compiled
def _grade(terms: Record, price: int, round_index: int, raises: int) -> float:
    gained = contracts.utility(terms, price, 0.0)
    return gained * contracts.discount(terms, round_index) * contracts.flag_factor(raises)


@borrowing
def _settle(terms: Record, opening: int, gains: Array, rows: Array, row: int) -> bool:
    """A new state gets tight intervals, and a ceiling: what knowing M would earn. False means it cannot occur."""
    now, rapport, total, ceiling = int(rows[row, ROUND]), int(rows[row, RAPPORT]), 0.0, 0.0
    for firm in range(2):
        at = BELIEF + 5 * firm
        low = max(rows[row, at + M_LOW], rows[row, at + A_LOW] / terms.candour[1])
        high = min(rows[row, at + M_HIGH], rows[row, at + A_HIGH] / terms.candour[0])
        mass, moment = _chance(terms, rows, row, at, low, high)
        if mass <= _UNLIKELY:
            for column in range(at, at + 5):
                rows[row, column] = 0.0
            continue
        rows[row, at + M_LOW], rows[row, at + M_HIGH] = low, high
        rows[row, at + A_LOW] = max(rows[row, at + A_LOW], low * terms.candour[0])
        rows[row, at + A_HIGH] = min(rows[row, at + A_HIGH], high * terms.candour[1])
        at_low = at_high = 0.0
        for closing in range(now, terms.rounds):
            z = min(MAX_CONCESSION, rows[row, at + Z] + gains[firm, now, rapport, closing])
            base, discount = contracts.utility(terms, opening, 0.0), contracts.discount(terms, closing)
            at_low = max(at_low, (base + z * low) * discount)
            at_high = max(at_high, (base + z * high) * discount)
        # That grade is convex in M, so it lies under its chord.
        ceiling += mass * at_low + (moment - mass * low) * (at_high - at_low) / (high - low)
        total += mass
    rows[row, CEILING] = ceiling
    return total > 0


@borrowing
def _copy(rows: Array, source: int, row: int) -> None:
    for column in range(WIDTH):
        rows[row, column] = rows[source, column]


@borrowing
def _accepted(terms: Record, rows: Array, state: int) -> float:
    mass = (
        _chance(terms, rows, state, BELIEF, 0.0, np.inf)[0]
        + _chance(terms, rows, state, BELIEF + 5, 0.0, np.inf)[0]
    )
    return mass * _grade(terms, int(rows[state, QUOTE]), int(rows[state, ROUND]), int(rows[state, RAISES]))


@compiled
def _least_taker(terms: Record, opening: int, price: int, z: float) -> float:
    """A supplier takes this price if its M is at least the result."""
    return float(((opening - price) * terms.tick - TOLERANCE) / z) if price < opening else 0.0


@borrowing
def expand(
    terms: Record, opening: int, gains: Array, rows: Array, state: int, action: int, free: int
) -> tuple[float, int]:
    """What an action earns at once. The states that can follow go in the rows from `free` to the one returned."""
    move, tone, price = parts_of(action)
    now, rapport, raises = int(rows[state, ROUND]), int(rows[state, RAPPORT]), int(rows[state, RAISES])
    if move == ACCEPT:
        return _accepted(terms, rows, state), free
    offer, drop, polite = rows[state, OFFER], (opening - price) * terms.tick, 0.0  # a lower M is insulted
    if move == MAKE_OFFER:
        raises = contracts.next_raises(raises, offer != NO_OFFER, int(offer), price)
        offer, polite = price, drop + rules.INSULTING_MARGIN - TOLERANCE
    after, earned = rules.next_rapport(rapport, move, tone, False), 0.0
    if after <= rules.WALK_AWAY_RAPPORT:
        return earned, free
    refused, end, least, most = free, free + 1, opening, 0  # the first row is what all quotes start from
    _copy(rows, state, refused)
    rows[refused, ROUND], rows[refused, OFFER], rows[refused, RAISES] = now + 1, offer, min(raises, 2)
    offended = rules.next_rapport(rapport, move, tone, True)
    if move == MAKE_OFFER and offended > rules.WALK_AWAY_RAPPORT:
        _copy(rows, refused, end)
        rows[end, RAPPORT], rows[end, INSULTED] = offended, 1
        for at in (BELIEF, BELIEF + 5):
            rows[end, at + M_HIGH] = min(rows[end, at + M_HIGH], polite)
        end += _settle(terms, opening, gains, rows, end)
    rows[refused, RAPPORT], rows[refused, INSULTED] = after, 0
    for firm in range(2):
        at = BELIEF + 5 * firm
        gain = rules.concession_gain(terms, firm, now, after, move, tone)
        z = rows[refused, at + Z] = rules.conceded(terms, rows[state, at + Z], gain, raises)
        if move == MAKE_OFFER:
            taken = _least_taker(terms, opening, price, z)
            earned += _chance(terms, rows, state, at, taken, np.inf)[0] * _grade(terms, price, now, raises)
            rows[refused, at + M_LOW] = max(rows[state, at + M_LOW], polite)
            rows[refused, at + M_HIGH] = min(rows[state, at + M_HIGH], taken)
        if rows[refused, at + M_LOW] < rows[refused, at + M_HIGH]:
            least = min(least, int((rows[state, at + A_LOW] * z + TOLERANCE) / terms.tick))
            most = max(most, int((rows[state, at + A_HIGH] * z + TOLERANCE) / terms.tick))
    for ticks in range(least, most + 1):
        _copy(rows, refused, end)
        rows[end, QUOTE] = opening - ticks
        for at in (BELIEF, BELIEF + 5):
            z = max(rows[end, at + Z], 1e-30)
            rows[end, at + A_LOW] = max(rows[end, at + A_LOW], (ticks * terms.tick - TOLERANCE) / z)
            rows[end, at + A_HIGH] = min(rows[end, at + A_HIGH], ((ticks + 1) * terms.tick - TOLERANCE) / z)
        end += _settle(terms, opening, gains, rows, end)
    _copy(rows, end - 1, refused)
    return earned, end - 1


@borrowing
def _prices_taken(terms: Record, opening: int, rows: Array, state: int, tone: int) -> tuple[int, int]:
    """This gives the lowest price that every supplier takes, within the budget, and the highest that none does."""
    now = int(rows[state, ROUND])
    after = rules.next_rapport(int(rows[state, RAPPORT]), MAKE_OFFER, tone, False)
    always, ever = np.inf, 0.0
    for firm in range(2):
        at = BELIEF + 5 * firm
        if rows[state, at + M_HIGH] > rows[state, at + M_LOW]:
            gain = rules.concession_gain(terms, firm, now, after, MAKE_OFFER, tone)
            always = min(
                always,
                rows[state, at + M_LOW]
                * rules.conceded(terms, rows[state, at + Z], gain, int(rows[state, RAISES]) + 1),
            )
            ever = max(ever, rows[state, at + M_HIGH] * rules.conceded(terms, rows[state, at + Z], gain, 0))
    highest = min(opening - int(always / terms.tick), terms.budget)
    return highest, min(opening - int((ever + TOLERANCE) / terms.tick) - 1, highest)


@borrowing
def _list_actions(terms: Record, opening: int, rows: Array, state: int, out: Array) -> int:
    """Of offers that every supplier answers alike, only those that keep later ones from being raises are listed.

    An offer that nobody takes is listed as negative if it is below another. Its limit is no higher, so it can wait.
    """
    least_m, most_m, count = np.inf, 0.0, 0
    for at in (BELIEF, BELIEF + 5):
        if rows[state, at + M_HIGH] > rows[state, at + M_LOW]:
            least_m, most_m = min(least_m, rows[state, at + M_LOW]), max(most_m, rows[state, at + M_HIGH])
    if rows[state, QUOTE] <= terms.budget:
        out[0], count = action_of(ACCEPT, NEUTRAL, 0), 1
    for tone in range(3):
        out[count], count = action_of(REJECT, tone, 0), count + 1
        highest, refused = _prices_taken(terms, opening, rows, state, tone)
        for price in range(highest, -1, -1):
            polite = (opening - price) * terms.tick + rules.INSULTING_MARGIN
            if price < refused and polite > most_m + terms.tick:
                break
            if price >= refused or price == rows[state, OFFER] or polite > least_m:
                out[count] = action_of(MAKE_OFFER, tone, price) * (-1 if price < refused and price else 1)
                count += 1
    return count


@borrowing
def _limit(
    terms: Record, opening: int, gains: Array, rows: Array, state: int, action: int, free: int
) -> float:
    limit, end = expand(terms, opening, gains, rows, state, action, free)
    for row in range(free, end):
        limit += rows[row, CEILING]
    return limit


@borrowing
def place_in(table: Array, rows: Array, state: int) -> tuple[int, float]:
    """The state's row in the table, or else the empty one that it would take, and its key."""
    digest = np.uint64(0)
    for column in range(WIDTH):
        if column != INSULTED and column != CEILING:
            digest = (digest + np.uint64(int((rows[state, column] + 1) * 2.0**40))) * np.uint64(
                0x9E3779B97F4A7C15
            )
            digest ^= digest >> np.uint64(29)
    key, place = float(digest >> np.uint64(11)) + 1, int(np.int64(digest % np.uint64(len(table))))
    while table[place, KEY] != 0 and table[place, KEY] != key:
        place = (place + 1) % len(table)
    return place, key


@borrowing
def last_move(terms: Record, opening: int, rows: Array, state: int) -> tuple[float, int]:
    """The value and the best action of a state in the last round, where only the most concession matters."""
    now, rapport, offer = int(rows[state, ROUND]), int(rows[state, RAPPORT]), int(rows[state, OFFER])
    best, chosen = 0.0, action_of(REJECT, NEUTRAL, 0)
    if rows[state, QUOTE] <= terms.budget:
        best, chosen = _accepted(terms, rows, state), action_of(ACCEPT, NEUTRAL, 0)
    tried = (-1.0, -1.0)
    for tone in range(2, -1, -1):
        after = rules.next_rapport(rapport, MAKE_OFFER, tone, False)
        gains = (
            rules.concession_gain(terms, 0, now, after, MAKE_OFFER, tone),
            rules.concession_gain(terms, 1, now, after, MAKE_OFFER, tone),
        )
        if after <= rules.WALK_AWAY_RAPPORT or (gains[0] <= tried[0] and gains[1] <= tried[1]):
            continue
        tried, (highest, refused) = gains, _prices_taken(terms, opening, rows, state, tone)
        for price in range(highest, max(refused, -1), -1):
            raises = contracts.next_raises(int(rows[state, RAISES]), offer != NO_OFFER, offer, price)
            mass = 0.0
            for firm in range(2):
                z = rules.conceded(terms, rows[state, BELIEF + 5 * firm + Z], gains[firm], raises)
                mass += _chance(
                    terms, rows, state, BELIEF + 5 * firm, _least_taker(terms, opening, price, z), np.inf
                )[0]
            value = mass * _grade(terms, price, now, raises)
            if value > best:
                best, chosen = value, action_of(MAKE_OFFER, tone, price)
    return best, chosen


@recursive
def search(
    all_terms: Array,
    opening: int,
    gains: Array,
    rows: Array,
    state: int,
    free: int,
    to_beat: float,
    table: Array,
    room: Array,
) -> float:
    """For a state before the last round: its value if that is above `to_beat`, and otherwise an upper limit on it.

    `room[0]` counts down the states that the table can still take. Once it is 0, results mean nothing.
    """
    terms, (place, key) = all_terms[0], place_in(table, rows, state)
    if room[0] <= 0 or (
        table[place, KEY] and (table[place, ACTION] != UNKNOWN or table[place, VALUE] <= to_beat)
    ):
        return float(table[place, VALUE])
    size = 3 * (terms.budget + 2) + 1
    actions, limits = np.empty(size, np.int64), np.empty(size)
    count = _list_actions(terms, opening, rows, state, actions)
    best = 0.0
    chosen = action_of(REJECT, NEUTRAL, 0)
    for each in range(count):
        limits[each] = (
            -1.0 if actions[each] < 0 else _limit(terms, opening, gains, rows, state, actions[each], free)
        )
    for _ in range(count):
        each = 0
        for other in range(count):
            each = other if limits[other] > limits[each] else each
        value, limits[each] = limits[each], -1.0
        if value <= best + _NEGLIGIBLE:
            break
        if value <= to_beat:
            best = value
            break
        if each + 1 < count and actions[each + 1] < 0:
            actions[each + 1] *= -1
            limits[each + 1] = _limit(terms, opening, gains, rows, state, actions[each + 1], free)
        end = expand(terms, opening, gains, rows, state, actions[each], free)[1]
        for row in range(free, end):
            if value <= max(best, to_beat):
                break
            value -= rows[row, CEILING]
            if rows[row, ROUND] + 1 == terms.rounds:
                value += last_move(terms, opening, rows, row)[0]
            else:
                needed = max(best, to_beat) - value
                value += min(
                    search(all_terms, opening, gains, rows, row, end, needed, table, room), rows[row, CEILING]
                )
        if value > best + _NEGLIGIBLE:
            best, chosen = value, actions[each]
    place = place_in(table, rows, state)[0]
    room[0] -= not table[place, KEY]
    table[place, KEY] = key
    table[place, VALUE] = best
    table[place, ACTION] = chosen if best > to_beat + _NEGLIGIBLE else UNKNOWN
    return best


def most_gains(terms: Record) -> Array:
    """By firm factor, round, rapport and closing round: the most concession that is still to be won."""
    rounds = int(terms["rounds"])
    gains = np.zeros((2, rounds + 1, FULL_RAPPORT + 1, rounds))
    for firm, back, rapport, tone in np.ndindex(2, rounds, FULL_RAPPORT + 1, 3):
        now = rounds - 1 - back
        for move in (MAKE_OFFER, REJECT):
            if (after := rules.next_rapport(rapport, move, tone, False)) > rules.WALK_AWAY_RAPPORT:
                won = rules.concession_gain(terms, firm, now, after, move, tone) + gains[firm, now + 1, after]
                gains[firm, now, rapport, now:] = np.maximum(gains[firm, now, rapport], won)[now:]
    return gains
