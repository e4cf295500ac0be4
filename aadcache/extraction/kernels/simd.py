"""Vectors of 16 floats for numba, which LLVM lowers to the processor's own registers.

numba's automatic vectoriser gives up on loops with dozens of loads and stores, and the Winograd
transforms are just that. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX2 = "+avx2" in _FEATURES
LANES = 16
WIDE_LANES = 64 if "+avx512f" in _FEATURES else 16
"""The lanes of a matrix product's vectors. Six of them take up most of the registers."""
NARROW_LANES = min(32, WIDE_LANES)
"""The same for a product's last few columns."""

# NUMBA_CACHE_DIR if it is set, else the user's own folder, such as ~/.cache/numba.
_LOCATORS = "UserProvidedCacheLocator,UserWideCacheLocator"

# Without reference counting (`_nrt`), passing an array to a helper costs nothing.
helper = njit(forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the code in the user's cache folder if that is writable.

    With `cache=True`, numba writes beside the source. pip does not know those files, so they
    outlive the package, and their folder then shadows a later install.
    """
    compiled = njit(function, nogil=True, error_model="numpy", _nrt=False)
    before = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES = before or _LOCATORS
    with suppress(RuntimeError):  # numba's answer when no locator can write
        compiled.enable_caching()
    config.CACHE_LOCATOR_CLASSES = before
    return compiled


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"float32x{lanes}")
        self.lanes = lanes


def _llvm_type(kind: _Vector) -> Any:
    return ir.VectorType(ir.FloatType(), kind.lanes)


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _llvm_type(kind))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A pointer into the array in the first argument, at the flat index in the second."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, wanted: _Vector) -> Any:
    """A vector as it is, or a number copied into every lane."""
    if kind == wanted:
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_llvm_type(wanted)(ir.Undefined), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, wanted.lanes)(None))


def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Read whatever the signature returns, from where `_address` points."""
    pointer = context.get_value_type(signature.return_type).as_pointer()
    address = _address(context, builder, signature, arguments)
    return builder.load(builder.bitcast(address, pointer), align=4)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at a flat index of a float32 array."""
    return _Vector(LANES)(array, types.intp), _read


@intrinsic
def load_like(_: Any, array: Any, index: Any, like: Any) -> Any:
    """The same, for a vector with as many lanes as `like`."""
    return like(array, types.intp, like), _read


@intrinsic
def load_number(_: Any, array: Any, index: Any) -> Any:
    return types.float32(array, types.intp), _read


def _define_splat(kind: _Vector) -> Any:
    @intrinsic
    def splat(_: Any, number: Any) -> Any:
        """A vector with `number` in every lane."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _as_vector(context, builder, arguments[0], number, kind)

        return kind(number), build

    return splat


splat = _define_splat(_Vector(LANES))
splat_wide = _define_splat(_Vector(WIDE_LANES))
splat_narrow = _define_splat(_Vector(NARROW_LANES))


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        pointer = builder.bitcast(address, _llvm_type(vector).as_pointer())
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.intp, vector), build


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
def low_bits_as_exponent(_: Any, vector: Any) -> Any:
    """Shift each float's lowest bits into the place of its exponent."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(cgutils.int32_t, vector.lanes)
        mantissa_bits = integers([23] * vector.lanes)
        shifted = builder.shl(builder.bitcast(arguments[0], integers), mantissa_bits)
        return builder.bitcast(shifted, _llvm_type(vector))

    return vector(vector), build


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation on a vector and a vector or number, from a function that emits its LLVM code."""

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, _Vector) else right

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = _as_vector(context, builder, arguments[0], left, kind)
            second = _as_vector(context, builder, arguments[1], right, kind)
            return emit(builder, first, second)

        return kind(left, right), build

    return operation


def _define_operator(symbol: Any, instruction: Callable[..., Any]) -> None:
    """Make a Python operator work on vectors, through one of LLVM's instructions."""
    # `contract` lets a product and a sum become one fused multiply-add.
    operation = _lanewise(lambda builder, a, b: instruction(builder, a, b, flags=["contract"]))

    @overload(symbol)
    def for_vectors(a, b):  # type: ignore[no-untyped-def]  # numba compares this with the lambda
        if not isinstance(a, _Vector) and not isinstance(b, _Vector):
            return None
        return lambda a, b: operation(a, b)


# Where either is NaN, these give their second argument.
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


@helper
def store_all(array: Any, index: int, step: int, vectors: Any) -> None:
    for i in range(len(vectors)):
        store(array, index + i * step, vectors[i])
