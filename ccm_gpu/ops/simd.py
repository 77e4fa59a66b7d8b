"""Short vectors of float32 for the Numba kernels, which live in the processor's registers.

The compiler vectorises simple loops by itself, but it keeps no sums in registers across a loop. With these a kernel
can. A vector has the arithmetic operators, `abs`, `min` and `max`, and a plain number beside it counts for every lane.
One that is wider than a register is made of several, so the same kernel suits AVX2, AVX-512 and Arm. Nothing here
checks an index. Numba's cache watches only a kernel's own file, so delete the caches after editing this one.
"""

import math
import operator
from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

BYTE, SHORT, INT, LONG, FLOAT = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()

FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
VECTOR_BYTES = 64 if "+avx512bw" in FEATURES else 32 if "+avx2" in FEATURES else 16
LANES = VECTOR_BYTES // 4
SQUARE = 8  # the side of the squares that `transpose_square` takes

# Values of a kernel's `fastmath`. The first lets a product and a sum be one instruction; the second also lets the
# compiler vectorise the sums and maxima of plain loops.
FUSED = {"contract"}
FAST = {"contract", "reassoc", "nnan", "nsz"}

_EXP2 = (0.009570101, 0.05591786, 0.24024744, 0.6931218, 0.99999926)  # 2 ** x on [-0.5, 0.5], to 3e-6; x ** 4 first
_ROUNDER = 1.5 * 2**23  # a sum with it has no bits left for a fraction


class Vector(types.Type):
    def __init__(self, n_lanes: int) -> None:
        # Up to a register's width there is one part, whose lanes should be a power of two.
        width = min(n_lanes, LANES)
        assert n_lanes % width == 0
        self.part, self.n_parts = ir.VectorType(FLOAT, width), n_lanes // width
        super().__init__(f"Vector({n_lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.part, kind.n_parts))


def padded(length: int, step: int) -> int:
    """The first multiple of `step` that is no less than `length`."""
    return -(-length // step) * step


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value, **options: Any) -> ir.Value:
    """Call one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(INT, len(lanes))(lanes))


def _parts(context: Any, builder: ir.IRBuilder, value: ir.Value, kind: Any, wanted: Vector) -> list[ir.Value]:
    """A vector's registers, or as many that are full of a plain number."""
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value, kind.n_parts)
    first = builder.insert_element(wanted.part(None), context.cast(builder, value, kind, types.float32), INT(0))
    return [shuffle(builder, first, first, [0] * wanted.part.count)] * wanted.n_parts


def _pointers(context: Any, builder: ir.IRBuilder, kinds: Any, values: Any, vector: Vector) -> list[ir.Value]:
    """Where each part of a vector lies, given a float32 array and an index, which is a tuple for several axes."""
    assert kinds[0].dtype == types.float32 and kinds[0].layout == "C"
    is_tuple = isinstance(kinds[1], types.BaseTuple)
    index = (
        zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True) if is_tuple else [(values[1], kinds[1])]
    )
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in index]
    array = context.make_array(kinds[0])(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, kinds[0], array, indices)
    places = (builder.gep(first, [LONG(number * vector.part.count)]) for number in range(vector.n_parts))
    return [builder.bitcast(place, vector.part.as_pointer()) for place in places]


@intrinsic(prefer_literal=True)
def load(typing_context: Any, array: Any, index: Any, n_lanes: Any) -> tuple:
    """The `n_lanes` values that start at `array[index]`. The number of lanes must be a constant."""
    vector = Vector(n_lanes.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        pointers = _pointers(context, builder, signature.args, arguments, vector)
        return cgutils.pack_array(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return vector(array, index, n_lanes), generate


@intrinsic
def store(typing_context: Any, array: Any, index: Any, vector: Any) -> tuple:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        pointers = _pointers(context, builder, signature.args, arguments, vector)
        for pointer, part in zip(pointers, cgutils.unpack_tuple(builder, arguments[2]), strict=True):
            builder.store(part, pointer, align=4)

    return types.none(array, index, vector), generate


@intrinsic(prefer_literal=True)
def full(typing_context: Any, value: Any, n_lanes: Any) -> tuple:
    vector = Vector(n_lanes.literal_value)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        return cgutils.pack_array(builder, _parts(context, builder, arguments[0], value, vector))

    return vector(value, n_lanes), generate


def _lane_by_lane(function: Callable, emit: Callable[..., ir.Value], n_arguments: int) -> None:
    """Teach Numba `function` for vectors. `emit` computes it for one register of each argument."""

    def result(*kinds: Any) -> Vector | None:
        return next((kind for kind in kinds if isinstance(kind, Vector)), None)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        given = zip(arguments, signature.args, strict=True)
        sides = [_parts(context, builder, value, kind, signature.return_type) for value, kind in given]
        return cgutils.pack_array(builder, [emit(builder, *parts) for parts in zip(*sides, strict=True)])

    typer = (lambda x: result(x)) if n_arguments == 1 else (lambda x, y: result(x, y))  # Numba reads its parameters
    type_callable(function)(lambda context: typer)
    for kinds in product((Vector, types.Number), repeat=n_arguments):
        if Vector in kinds:
            lower_builtin(function, *kinds)(generate)


def exp2(vector: Any) -> Any:
    """2 ** x, for x from -125 to 125. Not for a FAST kernel, which would reorder its sums."""


def _exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """A polynomial of the fraction, with the whole part added to its exponent."""
    integers = ir.VectorType(INT, x.type.count)
    shifted = builder.fadd(x, x.type(_ROUNDER))
    fraction, power = builder.fsub(x, builder.fsub(shifted, x.type(_ROUNDER))), x.type(_EXP2[0])
    for factor in _EXP2[1:]:
        power = builder.fadd(builder.fmul(power, fraction), x.type(factor))
    exponent = builder.shl(builder.bitcast(shifted, integers), integers(23))
    return builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), x.type)


for _function in (operator.add, operator.iadd):
    _lane_by_lane(_function, ir.IRBuilder.fadd, 2)
_lane_by_lane(operator.mul, ir.IRBuilder.fmul, 2)
_lane_by_lane(operator.sub, ir.IRBuilder.fsub, 2)
_lane_by_lane(operator.truediv, ir.IRBuilder.fdiv, 2)
_lane_by_lane(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), 2)
_lane_by_lane(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), 2)
_lane_by_lane(abs, lambda builder, x: call(builder, f"llvm.fabs.v{x.type.count}f32", x.type, x), 1)
_lane_by_lane(exp2, _exp2, 1)


@intrinsic
def rolled(typing_context: Any, vector: Any) -> tuple:
    """Each lane takes the next one's value, and the last lane the first's."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        parts, lanes = cgutils.unpack_tuple(builder, arguments[0]), list(range(1, vector.part.count + 1))
        pairs = zip(parts, [*parts[1:], parts[0]], strict=True)
        return cgutils.pack_array(builder, [shuffle(builder, *pair, lanes) for pair in pairs])

    return vector(vector), generate


@intrinsic
def total(typing_context: Any, vector: Any) -> tuple:
    """The sum of the lanes."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        name, result = f"llvm.vector.reduce.fadd.v{vector.part.count}f32", FLOAT(0)
        for part in cgutils.unpack_tuple(builder, arguments[0]):
            result = call(builder, name, FLOAT, result, part, fastmath=["reassoc"])
        return result

    return types.float32(vector), generate


@intrinsic
def lanes_above(typing_context: Any, vector: Any, limit: Any) -> tuple:
    """An int64 whose bit i is set if lane i is above `limit`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        sides = (_parts(context, builder, *side, vector) for side in zip(arguments, signature.args, strict=True))
        bits, width = LONG(0), vector.part.count
        for number, pair in enumerate(zip(*sides, strict=True)):
            own = builder.zext(builder.bitcast(builder.fcmp_ordered(">", *pair), ir.IntType(width)), LONG)
            bits = builder.or_(bits, builder.shl(own, LONG(number * width)))
        return bits

    return types.int64(vector, limit), generate


@intrinsic
def transpose_square(typing_context: Any, source: Any, target: Any, row: Any, column: Any) -> tuple:
    """Copy the square that starts at `source[row, column]`, transposed, to `target[column, row]`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> None:
        def lines(array: int, first: int, second: int) -> list[ir.Value]:
            kind = signature.args[array]
            data = context.make_array(kind)(context, builder, arguments[array])
            indices = ([builder.add(arguments[first], LONG(k)), arguments[second]] for k in range(SQUARE))
            places = (cgutils.get_item_pointer(context, builder, kind, data, index) for index in indices)
            return [builder.bitcast(place, ir.VectorType(FLOAT, SQUARE).as_pointer()) for place in places]

        rows = [builder.load(place, align=4) for place in lines(0, 2, 3)]
        for bit in (1 << k for k in range(int(math.log2(SQUARE)))):  # swap this bit of the row and of the lane
            low = [SQUARE + lane - bit if lane & bit else lane for lane in range(SQUARE)]
            high = [lane + bit for lane in low]
            rows = [shuffle(builder, rows[k & ~bit], rows[k | bit], high if k & bit else low) for k in range(SQUARE)]
        for place, line in zip(lines(1, 3, 2), rows, strict=True):
            builder.store(line, place, align=4)

    return types.none(source, target, types.int64, types.int64), generate
