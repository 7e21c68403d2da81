"""A stored trace gives its function's results, and only for the signature that it was traced for."""

import equinox as eqx
import jax
import numpy as np
import pytest

from jaxgen.engine import trace_cache
from jaxgen.engine.trace_cache import enable_trace_cache, load_trace

TRACED_POWERS = []
VALUES = np.arange(3, dtype=np.float32)


class Polynomial(eqx.Module):
    factor: np.ndarray
    power: int = eqx.field(static=True)


def evaluate_polynomial(polynomial, values, _unused):
    TRACED_POWERS.append(polynomial.power)
    return {"values": polynomial.factor * values**polynomial.power, "polynomial": polynomial, "empty": None}


def run_kernel(factor=2, power=2, values=VALUES):
    arguments = Polynomial(np.float32(factor), power), values, np.int32(0)
    shapes = jax.eval_shape(lambda: arguments)
    return jax.jit(load_trace(evaluate_polynomial, *shapes))(*arguments)


@pytest.fixture
def cache_directory(tmp_path):
    TRACED_POWERS.clear()
    with enable_trace_cache(tmp_path / "traces"):
        yield tmp_path / "traces"


def test_a_second_call_is_not_traced_and_takes_new_values(cache_directory):
    run_kernel(factor=2)
    results = run_kernel(factor=5)
    assert TRACED_POWERS == [2]
    assert results["values"].tolist() == [0, 5, 20]
    assert results["polynomial"].power == 2
    assert results["empty"] is None


def test_static_fields_shapes_settings_and_code_have_their_own_traces(cache_directory, monkeypatch):
    run_kernel()
    assert run_kernel(power=3)["values"].tolist() == [0, 2, 16]
    assert run_kernel(values=VALUES[1:])["values"].tolist() == [2, 8]
    with jax.default_matmul_precision("highest"):
        run_kernel()
    monkeypatch.setattr(trace_cache, "_hash_code", lambda: b"another release")
    run_kernel()
    assert len(TRACED_POWERS) == len([*cache_directory.iterdir()]) == 5


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-200], lambda x: x[:300] + bytes(99) + x[399:]]
)
def test_a_damaged_file_is_replaced(cache_directory, damage):
    run_kernel()
    (path,) = cache_directory.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert run_kernel()["values"].tolist() == [0, 2, 8]
    run_kernel()
    assert len(TRACED_POWERS) == 2


def test_a_cache_that_cannot_be_written_is_no_error(cache_directory):
    cache_directory.write_text("a file in place of the directory")
    assert run_kernel()["values"].tolist() == [0, 2, 8]


def test_a_local_function_is_not_cached(cache_directory):
    def double_values(values):
        return 2 * values

    assert load_trace(double_values, jax.eval_shape(lambda: VALUES)) is double_values


def test_nothing_is_cached_outside_a_command():
    assert load_trace(evaluate_polynomial) is evaluate_polynomial
