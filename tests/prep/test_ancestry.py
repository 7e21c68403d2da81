"""Detection of ancestry and relatives in simulated genotypes."""

import numpy as np
import pandas as pd
import pytest

from jaxgen import io
from jaxgen.messages import record_messages
from jaxgen.prep.donors import compute_population_structure
from jaxgen.sim import draw_dosages


def detect_structure(dosages, covariates=None):
    genotypes = io.read_genotypes(pd.DataFrame(dosages.T))
    covariates = np.zeros((len(genotypes.donors), 0)) if covariates is None else covariates
    with record_messages(quiet=True) as notes:
        kinship, components = compute_population_structure(
            genotypes.donors, genotypes, "auto", "auto", covariates
        )
    return kinship, components, notes


def draw_sibling_dosages(family_count, size, variant_count, rng):
    """Return variants by donors, for consecutive families of `size` full siblings."""
    frequencies = rng.uniform(0.1, 0.9, (variant_count, 1, 1, 1))
    first, second = rng.random((2, variant_count, family_count, 1, 2)) < frequencies
    inherits_first = rng.random((variant_count, family_count, size, 2)) < 0.5
    return np.where(inherits_first, first, second).sum(3).reshape(variant_count, -1)


def draw_populations(labels, fst, rng):
    """Return variants by donors from the Balding-Nichols model."""
    frequencies = rng.uniform(0.1, 0.9, (4000, 1)) + np.zeros(labels.max() + 1)
    return rng.binomial(
        2, rng.beta(frequencies * (1 / fst - 1), (1 - frequencies) * (1 / fst - 1))[:, labels]
    )


@pytest.mark.parametrize("linkage", [0, 0.95])
def test_a_homogeneous_cohort_gets_no_adjustment(linkage):
    kinship, components, _ = detect_structure(
        draw_dosages(200, 6000, np.random.default_rng(0), linkage=linkage)
    )
    assert kinship is None
    assert components.shape == (200, 0)


@pytest.mark.parametrize(("population_count", "fst"), [(2, 0.01), (4, 0.1)])
def test_populations_are_separated(population_count, fst):
    labels = np.arange(200) % population_count
    kinship, components, notes = detect_structure(draw_populations(labels, fst, np.random.default_rng(0)))
    assert kinship is None
    assert f"added as covariates: {population_count - 1}." in notes[0]
    between = pd.DataFrame(components).groupby(labels).transform("mean")
    assert (between**2).sum().min() > 0.8


def test_ancestry_that_the_covariates_hold_is_not_added_again():
    labels = np.arange(200) % 2
    dosages = draw_populations(labels, 0.1, np.random.default_rng(0))
    assert detect_structure(dosages, labels[:, None])[1].shape == (200, 0)


def test_siblings_are_classified_as_relatives():
    kinship, components, _ = detect_structure(draw_sibling_dosages(40, 4, 4000, np.random.default_rng(0)))
    assert components.shape == (160, 0)
    expected = (np.kron(np.eye(40), np.ones((4, 4))) + np.eye(160)) / 2
    np.testing.assert_allclose(kinship, expected, atol=0.1)


def test_twins_are_found_within_populations():
    dosages = draw_populations(np.arange(100) % 2, 0.2, np.random.default_rng(0))
    dosages[:, 2] = dosages[:, 0]
    kinship, components, _ = detect_structure(dosages)
    assert components.shape == (100, 1)
    assert np.argwhere(np.triu(kinship, 1)).tolist() == [[0, 2]]


def test_a_large_haplotype_block_is_not_ancestry():
    rng = np.random.default_rng(0)
    dosages = draw_dosages(300, 3000, rng)
    inversion = rng.binomial(2, 0.4, 300)
    dosages[500:900] = np.where(rng.random((400, 300)) < 0.3, inversion, dosages[500:900])
    assert detect_structure(dosages)[1].shape == (300, 0)


def test_few_loci_are_reported_as_too_few():
    kinship, components, notes = detect_structure(
        draw_dosages(100, 10, np.random.default_rng(0)).repeat(100, 0)
    )
    assert kinship is None
    assert components.shape == (100, 0)
    assert "cannot be detected" in notes[0]
