"""Writing and reading amounts in a currency."""

import functools
import re
from decimal import Decimal

_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}
_WORDS = {
    "USD": "dollars?|us[$]",
    "EUR": "euros?",
    "GBP": "pounds?",
    "JPY": "yen",
    "INR": "rupees?",
    "KRW": "won",
}


def as_decimal(amount: float) -> Decimal:
    """The amount that was written. In binary, a cent near 250,000 is off by enough to round down."""
    return Decimal(f"{amount:.15g}")


def places_of(amount: float) -> int:
    """None for a whole amount, and otherwise two or more."""
    places = -int(as_decimal(amount).normalize().as_tuple().exponent)
    return max(places, 2) if places > 0 else 0


def currency_code(given: str) -> str:
    code = {sign: code for code, sign in _SIGNS.items()}.get(given.strip(), given.strip().upper())
    if not re.fullmatch("[A-Z]{3}", code):
        raise ValueError(f"write a currency as three letters, such as EUR, not {given!r}")
    return code


def sign_of(currency: str) -> str:
    """What stands before an amount."""
    return _SIGNS.get(currency, f"{currency} ")


def written(amount: float, currency: str, least_places: int = 0) -> str:
    return f"{sign_of(currency)}{as_decimal(amount):,.{max(places_of(amount), least_places)}f}"


@functools.cache
def name_pattern(currency: str) -> str:
    """Matches any name of the currency, in lower case."""
    names = [_WORDS.get(currency), currency.lower(), re.escape(_SIGNS.get(currency, ""))]
    return f"(?:{'|'.join(filter(None, names))})"
