"""Writing and reading amounts in a currency."""

import contextlib
import functools
import math
import numbers
import re
from decimal import Decimal

from rllib_envs.text.errors import InvalidReply, brief
from rllib_envs.text.loose_json import WrittenNumber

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
    """0 for a whole amount, and otherwise two or more."""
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


@functools.lru_cache(maxsize=64)
def _amount_pattern(currency: str, units: str) -> re.Pattern[str]:
    name = name_pattern(currency)
    return re.compile(rf"{name}?\s?(-?\d{{1,3}}(?:,\d{{3}})+|-?\d+)(\.\d+)?\s?(k?)\s?(?:{name}|{units})?")


def with_decimal_point(typed: str, typical: float) -> str:
    """Rewrites a person's 14,50 or 1.450,50 for `read_number`. Their 1,450 is whichever is near `typical`."""
    if len(typed) >= 40 or not (digits := re.search(r"\d[\d.,']*\d", typed)):
        return typed
    readings = {
        float(re.sub(f"[{group}']", "", digits[0]).replace(point, "."))
        for group, point in (",.", ".,")
        if re.fullmatch(rf"(\d+|[1-9]\d{{0,2}}([{group}']\d{{3}})+)([{point}]\d+)?", digits[0])
    }
    if len(readings) > 1:
        readings = {number for number in readings if typical / 10 <= number <= typical * 10}
    if len(readings) != 1:
        return typed
    plain = re.sub(
        r"\.\d{3}$", r"\g<0>0", f"{as_decimal(readings.pop()):f}"
    )  # four places are never thousands
    return typed[: digits.start()] + plain + typed[digits.end() :]


def read_number(
    name: str, value: object, typical: float, currency: str, units: str = "days?|hours?"
) -> float:
    """Three digits after a point may be thousands, unless the number is already about the `typical` size."""
    number, written = math.nan, value.written if isinstance(value, WrittenNumber) else value
    if isinstance(written, str) and len(written) < 40 and re.search(r"\d,\d\d?(?![\d,])", written):
        raise InvalidReply(
            f"{name} must be one finite number, and {brief(written)} is ambiguous; use a decimal point"
        )
    if (
        isinstance(written, str)
        and len(written) < 40
        and (match := _amount_pattern(currency, units).fullmatch(written.strip().lower()))
    ):
        whole, fraction, thousands = match.groups("")
        number = float(whole.replace(",", "") + fraction + ("e3" if thousands else ""))
        if len(whole) <= 3 and len(fraction) == 4 and not thousands and 1 <= number < typical / 2:
            raise InvalidReply(f"{name} {brief(written)} is ambiguous; write it without a separator")
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        with contextlib.suppress(OverflowError):
            number = float(value)
    if not math.isfinite(number):
        unit = f" of {currency}" if name == "price" and currency != "USD" else ""
        raise InvalidReply(f"{name} must be one finite number{unit}, not {brief(value)}")
    return number
