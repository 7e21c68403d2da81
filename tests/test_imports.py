import importlib
import subprocess
import sys
from pathlib import Path

import pytest


def run_without(packages, code):
    blocked = f"import sys; sys.modules.update(dict.fromkeys({packages.split()}))\n"
    return subprocess.run(
        [sys.executable, "-c", blocked + code], check=True, capture_output=True, text=True
    ).stdout


def test_the_models_import_without_side_effects():
    code = """
import jax, numpy as np, jaxgen
before = dict(jax.config.values)
import jaxgen.eqtl.models.effects
test = jaxgen.allelic.heterogeneity
assert all(jax.config.values[name] == value for name, value in before.items())
with jax.enable_x64(True):
    print(jax.jit(test)(np.arange(20) // 5, np.full(20, 3), np.arange(20.0)[:, None]).log_p)
"""
    assert float(run_without("anndata pandas matplotlib", code)) < -5


def test_help_needs_neither_jax_nor_anndata():
    code = "from jaxgen.cli.main import app; app(['allelic', 'screen', '--help'])"
    assert "imbalance" in run_without("jax anndata pandas numpy", code)


@pytest.mark.parametrize("name", sorted(x.stem for x in Path(__file__).parents[1].glob("benchmarks/*.py")))
def test_a_benchmark_imports_and_has_a_description(name):
    assert importlib.import_module(name).__doc__
