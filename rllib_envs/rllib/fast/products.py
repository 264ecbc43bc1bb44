"""Products of small matrices.

OpenBLAS repacks both operands for every product, unless the CPU has AVX-512. At 64 units that is a fifth of its
time. So on other x86 CPUs, this keeps a block of the result in vector registers and reads the operands in place.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rllib_envs.core.compiled import Array, vectorised

_FEATURES = binding.get_host_cpu_features()
IS_IN_BLOCKS = bool(_FEATURES.get("avx2") and _FEATURES.get("fma") and not _FEATURES.get("avx512f"))
_COLUMNS, _ROWS = 16, 6  # which fills twelve of the sixteen registers
_LARGEST = 128 * 128  # numbers in the right operand, so that it stays in the cache


def _block_of(rows: int) -> Any:
    """A function that writes `rows` rows by `_COLUMNS` of the product. It takes addresses and strides in bytes."""
    number, vector = ir.FloatType(), ir.VectorType(ir.FloatType(), _COLUMNS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, left_row, left_column, right, out, row_bytes, depth = arguments

        def pointer(kind: Any, start: Any, steps: Any, stride: Any) -> Any:
            steps = start.type(steps) if isinstance(steps, int) else steps
            return builder.inttoptr(builder.add(start, builder.mul(steps, stride)), kind.as_pointer())

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(rows)]
        first_lane = ir.VectorType(ir.IntType(32), _COLUMNS)(None)
        with cgutils.for_range(builder, depth) as loop:
            across = builder.load(pointer(vector, right, loop.index, row_bytes), align=4)
            column = builder.add(left, builder.mul(loop.index, left_column))
            for row, total in enumerate(sums):
                factor = builder.load(pointer(number, column, row, left_row), align=4)
                one = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
                term = builder.fmul(builder.shuffle_vector(one, one, first_lane), across, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row, total in enumerate(sums):
            builder.store(builder.load(total), pointer(vector, out, row, row_bytes), align=4)
        return context.get_dummy_value()

    def typed(
        context: Any, left: Any, row: Any, column: Any, right: Any, out: Any, width: Any, depth: Any
    ) -> Any:
        return types.void(*[types.intp] * 7), generate

    return intrinsic(typed)


_MANY_ROWS, _FOUR_ROWS, _ONE_ROW = map(_block_of, (_ROWS, 4, 1))


@vectorised
def _in_blocks(
    left: int, step: int, along: int, right: int, out: int, rows: int, depth: int, width: int
) -> None:
    row = 0
    while row < rows:
        count = _ROWS if rows - row >= _ROWS else 4 if rows - row >= 4 else 1
        for offset in range(0, 4 * width, 4 * _COLUMNS):
            own, result = left + row * step, out + 4 * row * width + offset
            if count == _ROWS:
                _MANY_ROWS(own, step, along, right + offset, result, 4 * width, depth)
            elif count == 4:
                _FOUR_ROWS(own, step, along, right + offset, result, 4 * width, depth)
            else:
                _ONE_ROW(own, step, along, right + offset, result, 4 * width, depth)
        row += count


@vectorised
def product(left: Array, right: Array, out: Array) -> Array:
    """As `np.dot`, for float32. `right` and `out` are in C order."""
    (rows, depth), width = left.shape, right.shape[1]
    is_sound = (
        depth == len(right) and out.shape == (rows, width) and right.strides == out.strides == (4 * width, 4)
    )
    if not (IS_IN_BLOCKS and is_sound and width % _COLUMNS == 0 and right.size <= _LARGEST):
        return np.asarray(np.dot(left, right, out))
    step, along = left.strides
    first, second, result = np.intp(left.ctypes.data), np.intp(right.ctypes.data), np.intp(out.ctypes.data)
    _in_blocks(first, step, along, second, result, rows, depth, width)  # type: ignore[arg-type]
    return out
