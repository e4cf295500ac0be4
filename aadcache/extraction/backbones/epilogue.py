"""What follows a layer's product, while it is still in a register: residual sum and activation."""

from typing import Any

import numpy as np

from aadcache.extraction.backbones.simd import (
    helper,
    load,
    low_bits_as_exponent,
    maximum,
    minimum,
    store,
)

IDENTITY, RELU, GELU, SILU, MAX_FEATURE_MAP = range(5)
"""The activations. The last joins two channels, so `winograd` applies it itself, before the sum."""

# Floats of this size have no fraction, so adding it rounds. 127 is the bias of a float's exponent.
_ROUNDER = 1.5 * 2**23 + 127
_LOG_2 = float(np.log(2))


@helper
def exp(x: Any) -> Any:
    """Good to about 2e-7. `x` is kept within ±60, so that nothing overflows or turns subnormal."""
    x = minimum(60.0, maximum(-60.0, x))
    rounded = x * (1 / _LOG_2) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2
    series = 1 / 24 + rest * (1 / 120 + rest * (1 / 720))
    series = 1.0 + rest * (1.0 + rest * (1 / 2 + rest * (1 / 6 + rest * series)))
    return series * low_bits_as_exponent(rounded)


@helper
def _gelu(x: Any) -> Any:
    """With the normal distribution's tail from Abramowitz and Stegun, 26.2.17: good to 1e-7."""
    size = maximum(0.0 - x, x)
    t = 1.0 / (1.0 + 0.2316419 * size)
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    series = t * (0.319381530 + t * (-0.356563782 + t * series))
    density = 0.3989422804 * exp(-0.5 * x * x)
    return maximum(0.0, x) - size * density * series


@helper
def finish(value: Any, skip: np.ndarray, activation: int, out: np.ndarray, to: int) -> None:
    """Add `skip` unless it is empty, apply the activation, and write to a flat index of `out`."""
    if len(skip):
        value = value + load(skip, to)
    if activation == RELU:
        value = maximum(0.0, value)
    elif activation == GELU:
        value = _gelu(value)
    elif activation == SILU:
        value = value / (1.0 + exp(0.0 - value))
    store(out, to, value)
