"""A generated catalogue in the official files' format, with text about as long as the real one's."""

import itertools
import json
import random
from pathlib import Path

# A category's kinds of product, the attributes they can have, and their sizes.
_DEPARTMENTS = {
    "fashion": (
        "t-shirts,rain jackets,running shoes,wool sweaters,cargo shorts,summer dresses,hiking boots,leather belts",
        "machine wash,slim fit,long sleeve,quick drying,elastic waist,rubber sole,loose fit,organic cotton",
        "x-small,small,medium,large,x-large,xx-large",
    ),
    "garden": (
        "area rugs,desk lamps,throw pillows,bar stools,wall mirrors,coffee tables,window curtains,book shelves",
        "solid wood,easy clean,steel frame,space saving,easy assembly,hand made,heavy duty,living room",
        "12 inch,18 inch,24 inch,36 inch,48 inch",
    ),
    "electronics": (
        "headphones,phone cases,usb cables,smart watches,speakers,camera tripods,keyboards,wall chargers",
        "fast charging,noise cancelling,water resistant,high speed,plug play,light weight,long lasting,dual band",
        "3 feet,6 feet,10 feet,64gb,128gb",
    ),
    "beauty": (
        "shampoos,face creams,lip balms,hair brushes,body washes,nail polishes,sunscreens,toothbrushes",
        "cruelty free,sensitive skin,tea tree,paraben free,travel size,coconut oil,fragrance free,anti aging",
        "2 ounce,4 ounce,8 ounce,16 ounce",
    ),
    "grocery": (
        "granola bars,green teas,trail mixes,hot sauces,rice crackers,dark chocolates,dried fruits,coffee beans",
        "gluten free,low sugar,high protein,plant based,certified organic,low sodium,nut free,ready eat",
        "pack of 1,pack of 3,pack of 6,pack of 12",
    ),
}
_COLORS = ["black", "white", "navy blue", "light blue", "red", "dark green", "gray", "pink", "brown", "gold"]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def write_catalogue(folder: Path, size: int = 1000, seed: int = 0) -> None:
    rng = random.Random(seed)
    # Made-up words with Zipf's frequencies, and a vocabulary that grows with the catalogue as real ones do.
    words = ["".join(rng.choices(_SYLLABLES, k=rng.randint(2, 4))) for _ in range(int(400 * size**0.5))]
    cumulative = list(itertools.accumulate(1 / (rank + 3) for rank in range(len(words))))
    sentences = [
        " ".join(rng.choices(words, cum_weights=cumulative, k=12)).capitalize() + "."
        for _ in range(len(words))
    ]
    tagged = {}
    with (folder / "items_shuffle_generated.json").open("w") as file:
        for number in range(size):
            product, tagged[f"G{number:09}"] = _product(rng, words, sentences)
            file.write(("," if number else "[") + json.dumps(product | {"asin": f"G{number:09}"}) + "\n")
        file.write("]")
    with (folder / "items_ins_v2_generated.json").open("w") as file:
        file.write(json.dumps(tagged))


def _product(
    rng: random.Random, words: list[str], sentences: list[str]
) -> tuple[dict[str, object], dict[str, object]]:
    category = rng.choice(list(_DEPARTMENTS))
    kinds, all_attributes, sizes = (text.split(",") for text in _DEPARTMENTS[category])
    kind, attributes = rng.choice(kinds), rng.sample(all_attributes, 4)
    options = {
        name: [{"value": value} for value in rng.sample(values, rng.randint(2, min(len(values), 5)))]
        for name, values in (("Color", _COLORS), ("Size", sizes))
        if rng.random() < 0.6
    }
    price = rng.lognormvariate(3.3, 0.8)
    product: dict[str, object] = {
        "name": f"{rng.choice(words)} {attributes[0]} {kind}, {attributes[1]} {rng.choice(words)} (generated)".title(),
        "full_description": " ".join([*rng.choices(sentences, k=rng.randint(2, 12)), attributes[2]]),
        "small_description": [
            f"{attribute}: {' '.join(rng.choices(sentences, k=2))}" for attribute in attributes[::-1]
        ],
        "pricing": f"${price:.2f}" + (f" - ${price * 1.5:.2f}" if options and rng.random() < 0.3 else ""),
        "customization_options": options or "",
        "category": category,
        "query": kind,
        "product_category": f"{category} \u203a {kind}".title(),
    }
    wanted = rng.sample(attributes, rng.randint(1, 3))
    instruction: dict[str, object] = {
        "instruction": f"Find me {', '.join(wanted)} {kind}",
        "instruction_attributes": wanted,
    }
    return product, {"attributes": attributes, **(instruction if rng.random() < 0.4 else {})}
