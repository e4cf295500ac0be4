"""Vectors of 16 floats for numba, which LLVM lowers to the processor's own registers.

numba's automatic vectoriser gives up on loops with dozens of loads and stores, and the Winograd
transforms are just that. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_IR = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("float32x16")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _IR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A vector pointer into the array in the first argument, at the index in the second."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _IR.as_pointer())


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """A vector as it is, or a number copied into every lane."""
    if kind == _VECTOR:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_IR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at a flat index of a contiguous float32 array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _VECTOR), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing a vector into the second-level cache. Harmless past the array's end."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, signature, arguments), cgutils.voidptr_t
        )
        read, second_level, data = map(cgutils.int32_t, (0, 2, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, read, second_level, data])

    return types.void(array, types.intp), build


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _widen(context, builder, arguments[0], number)

    return _VECTOR(number), build


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on two vectors or numbers, from a function that emits its LLVM code."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = _widen(context, builder, arguments[0], signature.args[0])
            second = _widen(context, builder, arguments[1], signature.args[1])
            return emit(builder, first, second)

        return _VECTOR(left, right), build

    return operation


def _define_operator(symbol: Any, instruction: Callable[..., Any]) -> None:
    """Make a Python operator work on vectors, through one of LLVM's instructions."""
    # `contract` lets a product and a sum become one fused multiply-add.
    operation = _lanewise(lambda builder, a, b: instruction(builder, a, b, flags=["contract"]))

    @overload(symbol)
    def for_vectors(a, b):  # type: ignore[no-untyped-def]  # numba compares this with the lambda
        if _VECTOR not in (a, b):
            return None
        return lambda a, b: operation(a, b)


maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
