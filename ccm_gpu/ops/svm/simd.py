"""A register tile of a Gram matrix, as a Numba intrinsic.

The compiler finds neither the tile nor x86's instructions for bytes and short integers at full width by itself.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ccm_gpu.ops.simd import BYTE, FLOAT, INT, LONG, SHORT, VECTOR_BYTES, call, shuffle

PSADBW = {64: "llvm.x86.avx512.psad.bw.512", 32: "llvm.x86.avx2.psad.bw"}.get(VECTOR_BYTES, "")
PMADDWD = {64: "llvm.x86.avx512.pmaddw.d.512", 32: "llvm.x86.avx2.pmadd.wd"}.get(VECTOR_BYTES, "")

TILE_ROWS = 2 if VECTOR_BYTES == 32 else 4  # AVX2 has 16 vector registers; AVX-512 and Arm have 32
TILE_COLUMNS = 4


def _minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b, flags=["fast"]), a, b)


def _distance(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """|a - b| of two byte vectors, with neighbouring lanes summed into 32-bit lanes."""
    if PSADBW:
        sums = call(builder, PSADBW, ir.VectorType(LONG, VECTOR_BYTES // 8), a, b)
        return builder.bitcast(sums, ir.VectorType(INT, VECTOR_BYTES // 4))
    larger = builder.icmp_unsigned(">", a, b)
    lanes = builder.sub(builder.select(larger, a, b), builder.select(larger, b, a))
    for wider in (SHORT, INT):  # on Arm these are the widening pairwise additions
        lanes = _neighbours_summed(builder, builder.zext(lanes, ir.VectorType(wider, lanes.type.count)))
    return lanes


def _product(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """a * b of two int16 vectors, with neighbouring lanes summed into 32-bit lanes."""
    if PMADDWD:
        return call(builder, PMADDWD, ir.VectorType(INT, VECTOR_BYTES // 4), a, b)
    wide = ir.VectorType(INT, a.type.count)
    return _neighbours_summed(builder, builder.mul(builder.sext(a, wide), builder.sext(b, wide)))


def _neighbours_summed(builder: ir.IRBuilder, lanes: ir.Value) -> ir.Value:
    return builder.add(*(shuffle(builder, lanes, lanes, list(range(first, lanes.type.count, 2))) for first in (0, 1)))


@intrinsic
def tile_sums(typing_context: Any, a: Any, b: Any, i: Any, j: Any, start: Any, stop: Any) -> tuple:
    """For TILE_ROWS rows from `a[i]` and TILE_COLUMNS rows from `b[j]`, each pair's sum over columns `start:stop`.

    Bytes sum |a - b|, int16 sums a * b, and float32 sums min(a, b). Rows past the end repeat the last row.
    """
    element, compare = {
        types.uint8: (BYTE, _distance),
        types.int16: (SHORT, _product),
        types.float32: (FLOAT, _minimum),
    }[a.dtype]
    is_whole, lanes = element != FLOAT, VECTOR_BYTES // 4
    result = types.UniTuple(types.int32 if is_whole else types.float32, TILE_ROWS * TILE_COLUMNS)
    loaded = ir.VectorType(element, VECTOR_BYTES * 8 // a.dtype.bitwidth)
    summed = ir.VectorType(INT if is_whole else FLOAT, lanes)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        def row_pointers(argument: int, count: int) -> list[ir.Value]:
            array = context.make_array(signature.args[argument])(context, builder, arguments[argument])
            n_rows, n_columns = cgutils.unpack_tuple(builder, array.shape)
            last = builder.sub(n_rows, LONG(1))
            rows = [builder.add(arguments[argument + 2], LONG(offset)) for offset in range(count)]
            rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
            return [builder.gep(array.data, [builder.mul(row, n_columns)]) for row in rows]

        def load(row: ir.Value, column: ir.Value) -> ir.Value:
            return builder.load(builder.bitcast(builder.gep(row, [column]), loaded.as_pointer()), align=1)

        a_rows, b_rows = row_pointers(0, TILE_ROWS), row_pointers(1, TILE_COLUMNS)
        totals = [cgutils.alloca_once_value(builder, summed(None)) for _ in range(result.count)]
        with cgutils.for_range_slice(builder, arguments[4], arguments[5], LONG(loaded.count)) as (column, _):
            left, right = [load(row, column) for row in a_rows], [load(row, column) for row in b_rows]
            for total, (x, y) in zip(totals, [(x, y) for x in left for y in right], strict=True):
                add = builder.add if is_whole else builder.fadd
                builder.store(add(builder.load(total), compare(builder, x, y)), total)

        def across_lanes(vector: ir.Value) -> ir.Value:
            if is_whole:
                return call(builder, f"llvm.vector.reduce.add.v{lanes}i32", INT, vector)
            return call(builder, f"llvm.vector.reduce.fadd.v{lanes}f32", FLOAT, FLOAT(0), vector)

        return context.make_tuple(builder, result, [across_lanes(builder.load(total)) for total in totals])

    return result(a, b, types.int64, types.int64, types.int64, types.int64), generate
