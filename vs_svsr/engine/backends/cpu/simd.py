"""SIMD vectors for Numba, which does not vectorize a loop over the few channels of one pixel.

`view_as_vectors` returns an array whose elements are vectors, which load as fp32 from fp32 or bf16 memory. In an array
of scalars, the vector at an index is the VECTOR_WIDTH values that start there. Vectors support +, - and *.

Each intrinsic takes Numba's typing context and its arguments' types, and returns a signature and a code generator.
"""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import torch
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray
from torch import Tensor

VECTOR_WIDTH = 16
FLOAT32, INT32, INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def view_as_vectors(x: Tensor, lane_count: int) -> NDArray[Any]:
    """View the contiguous fp32 or bf16 `x` as a 1-D array of records of `lane_count` values.

    Numba compiles a kernel separately for each record type.
    """
    array = (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).view(-1).numpy()
    return array.view([("lanes", array.dtype, (lane_count,))])


class Vector(types.Type):
    """The Numba type of an fp32 vector with `lane_count` lanes."""

    def __init__(self, lane_count: int) -> None:
        self.lane_count = lane_count
        super().__init__(f"Vector({lane_count})")


def _create_vector_model(manager: Any, vector_type: Vector) -> Any:
    return models.PrimitiveModel(manager, vector_type, ir.VectorType(FLOAT32, vector_type.lane_count))


register_model(Vector)(_create_vector_model)


def _build_int32_vector(values: Iterable[int]) -> Any:
    lanes = list(values)
    return ir.VectorType(INT32, len(lanes))(lanes)


def _get_lanes_type(array_type: Any) -> Any:
    if isinstance(array_type.dtype, types.Record):
        return array_type.dtype.typeof("lanes")
    return types.NestedArray(array_type.dtype, (VECTOR_WIDTH,))


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    array_struct = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, array_type, array_struct, [index])
    lanes = _get_lanes_type(array_type)
    return builder.bitcast(pointer, ir.VectorType(context.get_data_type(lanes.dtype), lanes.nitems).as_pointer())


def _emit_broadcast(builder: Any, x: Any, lane_count: int) -> Any:
    """Widen a scalar or a shorter vector to `lane_count` lanes, by repeating each of its lanes consecutively."""
    if not isinstance(x.type, ir.VectorType):
        x = builder.insert_element(ir.VectorType(FLOAT32, 1)(None), x, INT32(0))
    return builder.shuffle_vector(
        x, x, _build_int32_vector(lane * x.type.count // lane_count for lane in range(lane_count))
    )


@intrinsic
def load(_typing_context: Any, array: Any, index: Any) -> Any:
    """Load the vector at `index` of `array`, without a bounds check."""
    lane_count = _get_lanes_type(array).nitems

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        value = builder.load(_emit_vector_pointer(context, builder, array, *arguments), align=1)
        if value.type.element == INT16:  # bf16 is the upper half of fp32
            widened = builder.zext(value, ir.VectorType(INT32, lane_count))
            value = builder.shl(widened, _build_int32_vector([16] * lane_count))
        return builder.bitcast(value, ir.VectorType(FLOAT32, lane_count))

    return Vector(lane_count)(array, types.intp), emit


@intrinsic
def store(_typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` at `index` of `array`, without a bounds check. For bf16, it is rounded to nearest."""
    lane_count = _get_lanes_type(array).nitems

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        pointer = _emit_vector_pointer(context, builder, array, *arguments[:2])
        value = arguments[2]
        if pointer.type.pointee.element == INT16:
            bits = builder.bitcast(value, ir.VectorType(INT32, lane_count))
            rounded = builder.add(bits, _build_int32_vector([0x8000] * lane_count))
            value = builder.trunc(builder.lshr(rounded, _build_int32_vector([16] * lane_count)), pointer.type.pointee)
        builder.store(value, pointer, align=1)

    return types.void(array, types.intp, Vector(lane_count)), emit


def _register_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """Implement `operation` for a vector on the left. The right operand, a vector or a scalar, is broadcast."""

    def emit(_context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = _emit_broadcast(builder, arguments[1], signature.return_type.lane_count)
        return getattr(builder, instruction)(arguments[0], right, flags=["contract"])

    type_callable(operation)(lambda _: lambda left, right: left if isinstance(left, Vector) else None)
    for right_type in Vector, types.float32:
        lower_builtin(operation, Vector, right_type)(emit)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")


@intrinsic
def zeros(_typing_context: Any) -> Any:
    """Return a vector of VECTOR_WIDTH zeros."""
    return Vector(VECTOR_WIDTH)(), lambda *_: ir.VectorType(FLOAT32, VECTOR_WIDTH)(None)


@intrinsic
def maximum(_typing_context: Any, vector: Any, scalar: Any) -> Any:
    """Return the greater of each lane of `vector` and the fp32 `scalar`. NaN lanes are preserved."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        bound = _emit_broadcast(builder, arguments[1], vector.lane_count)
        return builder.select(builder.fcmp_ordered(">", bound, arguments[0]), bound, arguments[0])

    return vector(vector, types.float32), emit


@intrinsic
def absolute(_typing_context: Any, vector: Any) -> Any:
    """Return the absolute value of each lane of `vector`."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.VectorType(INT32, vector.lane_count))
        magnitude = builder.and_(bits, _build_int32_vector([0x7FFFFFFF] * vector.lane_count))
        return builder.bitcast(magnitude, arguments[0].type)

    return vector(vector), emit


@intrinsic
def reciprocal(_typing_context: Any, vector: Any) -> Any:
    """Return 1 / x for each lane of `vector`."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fdiv(arguments[0].type([1.0] * vector.lane_count), arguments[0])

    return vector(vector), emit


@intrinsic
def sum_quarters(_typing_context: Any, vector: Any) -> Any:
    """Return a 4-lane vector with the sum of each consecutive quarter of the lanes of `vector`."""
    quarter = vector.lane_count // 4

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        masks = (_build_int32_vector(range(start, vector.lane_count, quarter)) for start in range(quarter))
        return reduce(builder.fadd, (builder.shuffle_vector(arguments[0], arguments[0], mask) for mask in masks))

    return Vector(4)(vector), emit
