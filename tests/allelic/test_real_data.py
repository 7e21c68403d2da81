import numpy as np
import pandas as pd
import pytest

from jaxgen.allelic import screen

OPTIMISED = True


@pytest.fixture(scope="module")
def organoid_tables(shared):
    """The screen of the organoids, and scdali's."""
    table = screen(shared / "data/organoid-ase/organoid.h5ad", "X_pca", base_rate=0.5)
    return table, pd.read_csv(shared / "reference/scdali-organoid.tsv", sep="\t")


# Below `min_p`, scdali's tail probabilities are approximate. Its Joint is up to 1.5 times too small even above it.
@pytest.mark.parametrize(
    ("test", "min_p", "typical_difference", "max_difference"),
    [("het", 1e-5, 0.01, 0.1), ("hom", 1e-5, 0.002, 0.01), ("joint", 1e-3, 0.15, 0.2)],
)
def test_organoid_p_values_match_scdali(organoid_tables, test, min_p, typical_difference, max_difference):
    table, expected = organoid_tables
    differences = (table[f"mlog10p_{test}"] + np.log10(expected[f"p_{test}"])).abs()
    differences = differences[expected[f"p_{test}"] > min_p]
    assert differences.quantile(0.95) <= typical_difference
    assert (differences <= max_difference).all()


def test_organoid_rates_match_scdali(organoid_tables):
    table, expected = organoid_tables
    assert table.feature.tolist() == expected.feature.tolist()
    np.testing.assert_allclose(table.rate, expected.rate, atol=0.002)


@pytest.fixture(scope="module")
def blastocyst_table(shared):
    """The screen of counts with duplicate names, genes without reads, and extreme dispersions."""
    return screen(shared / "data/deng-blastocyst/blastocyst.h5ad")


@pytest.mark.slow
def test_every_blastocyst_gene_keeps_its_row(blastocyst_table):
    assert blastocyst_table.feature.nunique() == len(blastocyst_table) == 22_958
    assert (blastocyst_table.status == "no_reads").sum() == 11_007


@pytest.mark.slow
def test_extreme_dispersions_converge(blastocyst_table):
    assert "not_converged" not in set(blastocyst_table.status)
    assert {0, np.inf} <= set(blastocyst_table.dispersion[blastocyst_table.status == "ok"])


@pytest.mark.slow
def test_values_are_missing_exactly_where_the_status_is_not_ok(blastocyst_table):
    is_ok = blastocyst_table.status == "ok"
    assert blastocyst_table[is_ok].notna().all(axis=None)
    assert blastocyst_table.p_het[~is_ok].isna().all()
