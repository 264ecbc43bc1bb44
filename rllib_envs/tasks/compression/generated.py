"""Seeded JSON, logs and CSV for the built-in corpus. Each document draws its own schema and vocabulary."""

import datetime
import json
import random
from collections.abc import Callable

_NAMES = (  # noqa: SIM905 - a list literal would take a line per word
    "id name status region amount price count user account order item code level source target owner "
    "group kind state score total rate size weight zone label host route stage batch"
).split()
_SYLLABLES = [consonant + vowel for consonant in "bcdfgklmnprstvz" for vowel in "aeiou"]
_VERBS = ["opened", "closed", "retrying", "loaded", "rejected", "saved", "queued", "lost", "checked"]

_Field = Callable[[int], object]


def _word(rng: random.Random) -> str:
    return "".join(rng.choices(_SYLLABLES, k=rng.randint(2, 4)))


def _timestamp(seconds: int) -> str:
    return (datetime.datetime(2024, 3, 1) + datetime.timedelta(seconds=seconds)).isoformat()


def _field(rng: random.Random) -> _Field:
    start, scale, gap = rng.randrange(10**6), 10 ** rng.randint(1, 5), rng.randint(1, 90)
    words = [_word(rng) for _ in range(rng.choice([2, 5, 20, 100]))]
    fields: list[_Field] = [
        lambda row: start + row,
        lambda row: _timestamp(start + row * gap + rng.randrange(gap)),
        lambda _: rng.randrange(scale),
        lambda _: round(rng.gauss(scale, scale / 10), 2),
        lambda _: rng.choice(words),
        lambda _: rng.choice(words),
        lambda _: f"{rng.getrandbits(32):08x}",
        lambda _: rng.random() < 0.8,
    ]
    return rng.choice(fields)


def _rows(rng: random.Random, count: int) -> list[dict[str, object]]:
    schema = {name: _field(rng) for name in rng.sample(_NAMES, rng.randint(4, 9))}
    return [{name: field(row) for name, field in schema.items()} for row in range(count)]


def json_document(rng: random.Random) -> str:
    rows = _rows(rng, 200)
    if rng.random() < 0.5:
        return json.dumps(rows, indent=rng.choice([2, 4])) + "\n"
    return "".join(json.dumps(row) + "\n" for row in rows)


def table_document(rng: random.Random) -> str:
    rows, delimiter = _rows(rng, 500), rng.choice(",,;\t")
    lines = [list(rows[0]), *(map(str, row.values()) for row in rows)]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def log_document(rng: random.Random) -> str:
    events = [
        (
            rng.choices(["INFO", "DEBUG", "WARNING", "ERROR"], [6, 3, 2, 1])[0],
            f"{_word(rng)}.{rng.choice(_NAMES)}: {rng.choice(_VERBS)} {rng.choice(_NAMES)}",
            {name: _field(rng) for name in rng.sample(_NAMES, rng.randint(0, 3))},
        )
        for _ in range(rng.randint(3, 25))
    ]
    seconds, lines = rng.randrange(10**6), []
    for row in range(350):
        seconds += rng.randrange(4)
        level, message, fields = rng.choice(events)
        details = "".join(f" {name}={field(row)}" for name, field in fields.items())
        lines.append(f"{_timestamp(seconds)}.{rng.randrange(1000):03} {level} {message}{details}\n")
    return "".join(lines)
