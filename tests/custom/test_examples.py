"""The examples of docs/extending-screens.md, against closed forms."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxgen import custom, engine

TINY_BUDGET = 2e-4


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """The page's variables. Unlike `run_examples`, it executes the page once for all tests."""
    page = (Path(__file__).parents[2] / "docs/extending-screens.md").read_text("utf-8")
    variables = {"__name__": __name__}
    with contextlib.chdir(tmp_path_factory.mktemp("examples")):
        for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            exec(block, variables)
    return variables


def merge_shards(run_screen, directory):
    shards = [directory / "1", directory / "2"]
    with engine.memory(TINY_BUDGET):
        for number, shard in enumerate(shards, 1):
            with engine.shard(number, 2):
                run_screen(out=shard)
        with engine.merging(shards):
            return run_screen(out=None)


@pytest.mark.slow
def test_the_score_test_fits_every_gene(examples):
    assert (examples["table"].status == "ok").all()


@pytest.mark.slow
def test_svi_matches_the_conjugate_posterior(examples):
    # Time is centred, so the slope is independent of the intercept, and the mean-field family holds the posterior.
    time = examples["time"].to_numpy()
    variances = examples["noise"].to_numpy() ** 2
    precisions = 1 + time @ time / variances
    means = time @ np.log1p(examples["cells"].X.toarray()) / variances / precisions
    posterior = examples["posterior"]
    assert np.abs((posterior.slope - means) * np.sqrt(precisions)).max() < 0.2
    np.testing.assert_allclose(posterior.sd, precisions**-0.5, rtol=0.1)


@pytest.mark.slow
def test_svi_is_the_same_in_shards_under_a_tiny_budget(examples, tmp_path):
    arguments = examples["arguments"] | {"static": {"steps": 20}}

    def run_screen(out):
        return custom.screen(examples["fit_slope"], examples["cells"], examples["time"], **arguments, out=out)

    pd.testing.assert_frame_equal(merge_shards(run_screen, tmp_path), run_screen(None), check_exact=True)
    assert any((tmp_path / "2").rglob("*.npz"))


@pytest.mark.slow
def test_the_scan_matches_the_correlation_matrix(examples):
    correlations = np.corrcoef(np.log1p(examples["cells"].X.toarray(), dtype=float).T)
    np.fill_diagonal(correlations, -1)
    np.testing.assert_array_equal(examples["partners"].partner, correlations.argmax(1))
    np.testing.assert_allclose(examples["partners"].r, correlations.max(1))


@pytest.mark.slow
def test_the_scan_is_the_same_in_shards(examples, tmp_path):
    merged = merge_shards(lambda out: examples["find_partners"](examples["cells"], out), tmp_path)
    pd.testing.assert_frame_equal(merged, examples["partners"])
