"""Order-4 prediction by partial matching, with an arithmetic coder. This file is submitted as it stands."""

from collections.abc import Callable

ORDER, END, PRECISION = 4, 256, 32
Weights = dict[int, int]


class Model:
    def __init__(self) -> None:
        self.contexts: dict[bytes, Weights] = {}
        self.recent = b""

    def code(self, choose: Callable[[Weights, int], int | None]) -> int:
        """Offers ever shorter contexts to `choose`, with the weight of an escape, until it picks a symbol."""
        excluded: set[int] = set()
        visited = []
        for start in range(len(self.recent) + 1):
            seen = self.contexts.setdefault(self.recent[start:], {})
            visited.append(seen)
            weights = (
                {known: weight for known, weight in seen.items() if known not in excluded}
                if excluded
                else seen
            )
            if weights and (symbol := choose(weights, len(weights))) is not None:
                break
            excluded.update(seen)
        else:
            symbol = choose(
                {new: 16 if 9 < new < 127 else 1 for new in range(END + 1) if new not in excluded}, 0
            )
            assert symbol is not None
        for seen in visited:
            seen[symbol] = seen.get(symbol, -1) + 2
        self.recent = (self.recent + bytes([symbol % 256]))[-ORDER:]
        return symbol


def compress(text: str) -> bytes:
    model, output, low, width = Model(), bytearray(), 0, 1 << PRECISION

    def choose(weights: Weights, escape: int) -> int | None:
        nonlocal low, width
        unit, below = width // (sum(weights.values()) + escape), 0
        for known, weight in weights.items():
            if known == symbol:
                break
            below += weight
        low, width = low + below * unit, weights.get(symbol, escape) * unit
        if low >> PRECISION:
            low -= 1 << PRECISION
            position = len(output) - 1
            while output[position] == 255:
                output[position] = 0
                position -= 1
            output[position] += 1
        while width < 1 << PRECISION - 8:
            output.append(low >> PRECISION - 8)
            low, width = (low << 8) % (1 << PRECISION), width << 8
        return symbol if symbol in weights else None

    for symbol in [*text.encode(), END]:  # noqa: B007 - `choose` reads it
        model.code(choose)
    return bytes(output) + low.to_bytes(PRECISION // 8, "big")


def decompress(data: bytes) -> str:
    model, output, source = Model(), bytearray(), iter(data[PRECISION // 8 :])
    offset, width = int.from_bytes(data[: PRECISION // 8], "big"), 1 << PRECISION

    def choose(weights: Weights, escape: int) -> int | None:
        nonlocal offset, width
        unit = width // (sum(weights.values()) + escape)
        found, width = None, escape * unit
        for known, weight in weights.items():
            if offset < weight * unit:
                found, width = known, weight * unit
                break
            offset -= weight * unit
        while width < 1 << PRECISION - 8:
            offset, width = offset << 8 | next(source, 0), width << 8
        return found

    while (symbol := model.code(choose)) != END:
        output.append(symbol)
    return output.decode()
