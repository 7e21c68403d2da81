"""Compiling functions of networks with the XLA options that suit them."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import equinox as eqx
from jax.stages import CompilerOptions

from jaxgen.devices import build_cpu_options

Result = TypeVar("Result")


def get_compiler_options() -> CompilerOptions:
    """Return options that limit YNNPACK to matrix products, because its reductions are slower than XLA's."""
    return build_cpu_options(xla_cpu_experimental_ynn_fusion_type="LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT")


@cache
def compile_function(function: Callable[..., Result]) -> Callable[..., Result]:
    """Return `function` under `equinox.filter_jit`, with `get_compiler_options`."""
    return eqx.filter_jit(function, compiler_options=get_compiler_options())  # type: ignore[call-overload]
