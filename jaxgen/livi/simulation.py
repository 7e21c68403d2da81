"""Simulating a cohort whose variants act on latent factors: Z = C + C * GU + GV."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, special

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.prep.coding import standardise_columns
from jaxgen.runs.directory import Files
from jaxgen.runs.options import Options
from jaxgen.validation import require_ranges

MAX_ENTRIES = 2 * 10**9
_FILES = ("counts.h5ad", "genotypes.tsv", "truth.tsv", "loadings.tsv")
# The variance of a gene's log rate that is due to the factors, on average.
_LOG_RATE_VARIANCE = 0.5
_CHUNK_ENTRIES = 2**22


class Simulation(NamedTuple):
    """The result of `simulate`.

    Attributes:
        adata: The counts, with obs "donor" and "cell_type", and the true states in obsm "X_state".
        genotypes: Donors by variants.
        truth: For each variant: its effect, or "none"; its factor; and its slope per sd of the dosage.
        loadings: Genes by factors.
    """

    adata: AnnData
    genotypes: pd.DataFrame
    truth: pd.DataFrame
    loadings: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class _SimulationOptions(Options):
    cells: int
    donors: int
    genes: int
    factors: int
    causal: int
    controls: int
    variance: float
    rho: float
    cell_types: int
    discrete: float
    density: float
    reads: float
    seed: int

    def __post_init__(self) -> None:
        require_ranges(
            cells=(self.cells, 10, 10**7),
            donors=(self.donors, 3, 20_000),
            genes=(self.genes, 2, 10**5),
            factors=(self.factors, 1, 200),
            causal=(self.causal, 1, 10**4),
            controls=(self.controls, 0, 10**7),
            variance=(self.variance, 0, 0.5),
            rho=(self.rho, 0, 1),
            cell_types=(self.cell_types, 2, 1000),
            discrete=(self.discrete, 0, 1),
            density=(self.density, 0, 1),
            reads=(self.reads, 1, 10**6),
            seed=(self.seed, 0, np.inf),
        )
        require_ranges(entries=(max(self.cells * self.genes, self.donors * self.controls), 0, MAX_ENTRIES))


def simulate(
    *,
    cells: int = 30_000,
    donors: int = 100,
    genes: int = 1000,
    factors: int = 40,
    causal: int = 20,
    controls: int = 20,
    variance: float = 0.02,
    rho: float = 0.7,
    cell_types: int = 5,
    discrete: float = 0.5,
    density: float = 0.1,
    reads: float = 2000,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Simulation:
    """Draw Poisson counts with mean = library size × softmax(Z × loadings + baseline).

    Args:
        cells: The number of cells, each from a random donor.
        donors: The number of donors.
        genes: The number of genes.
        factors: The number of factors.
        causal: The number of variants with an interaction effect, and of those with a persistent effect. Each
            acts on one factor.
        controls: The number of variants with no effect. All minor allele frequencies lie from 0.3 to 0.5.
        variance: The fraction of the log rates' variance that the variants explain.
        rho: The fraction of the genetic variance that is due to interactions.
        cell_types: The number of cell types.
        discrete: The fraction of a state's variance that lies between cell types.
        density: The fraction of genes that a factor acts on, with normal loadings.
        reads: The median library size.
        seed: The seed of the random numbers.
        out: A directory to write counts.h5ad, genotypes.tsv, truth.tsv and loadings.tsv to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The counts, the genotypes, the true effects and the true loadings.
    """
    options = _SimulationOptions(
        cells=cells,
        donors=donors,
        genes=genes,
        factors=factors,
        causal=causal,
        controls=controls,
        variance=variance,
        rho=rho,
        cell_types=cell_types,
        discrete=discrete,
        density=density,
        reads=reads,
        seed=seed,
    )
    with engine.open_run(
        "simulate livi",
        None,
        options,
        files=_FILES,
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        simulation = _draw_cohort(options)
        session.publish_result(None, partial(_format_files, simulation))
    return simulation


def _draw_cohort(options: _SimulationOptions) -> Simulation:
    rng = np.random.default_rng(options.seed)
    cell_donors = rng.integers(options.donors, size=options.cells)
    cell_types = rng.integers(options.cell_types, size=options.cells)
    states = _draw_states(options, cell_types, rng)
    loadings = _draw_loadings(options, rng)
    causal_factors, slopes = _draw_slopes(options, loadings, rng)
    baseline = rng.normal(size=options.genes)
    library_sizes = options.reads * np.exp(0.3 * rng.normal(size=(options.cells, 1)))

    causal_dosages = _draw_dosages(options.donors, 2 * options.causal, rng)
    variant_effects = (standardise_columns(causal_dosages) * slopes.ravel()).reshape(options.donors, 2, 1, -1)
    interaction, persistent = (variant_effects @ np.eye(options.factors)[causal_factors])[:, :, 0].swapaxes(
        0, 1
    )
    chunks = []
    for rows in np.array_split(np.arange(options.cells), 1 + options.cells * options.genes // _CHUNK_ENTRIES):
        factors = states[rows] * (1 + interaction[cell_donors[rows]]) + persistent[cell_donors[rows]]
        means = library_sizes[rows] * special.softmax(factors @ loadings + baseline, axis=1)
        chunks.append(sparse.csr_array(rng.poisson(means).astype(np.int32)))
    dosages = np.hstack([causal_dosages, _draw_dosages(options.donors, options.controls, rng)])

    donor_ids = _create_names("donor", options.donors)
    factor_names = _create_names("programme", options.factors)
    variant_ids = _create_names("variant", dosages.shape[1])
    labels = {
        "donor": donor_ids[cell_donors],
        "cell_type": _create_names("type", options.cell_types)[cell_types],
    }
    obs = pd.DataFrame(labels, _create_names("cell", options.cells)).astype("category")
    var = pd.DataFrame(index=_create_names("gene", options.genes))
    truth = {
        "variant_id": variant_ids,
        "effect": np.repeat(
            ["interaction", "persistent", "none"], [options.causal, options.causal, options.controls]
        ),
        "factor": pd.Series(factor_names[causal_factors.ravel()]),
        "slope": np.append(slopes, np.zeros(options.controls)),
    }
    return Simulation(
        AnnData(sparse.vstack(chunks), obs, var, obsm={"X_state": states.astype(np.float32)}),
        pd.DataFrame(dosages.astype(np.int8), donor_ids, variant_ids),
        pd.DataFrame(truth, range(len(variant_ids))),
        pd.DataFrame(loadings.T, var.index, factor_names),
    )


def _draw_states(options: _SimulationOptions, cell_types: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    between_types = rng.normal(size=(options.cell_types, options.factors))[cell_types]
    within_types = rng.normal(size=(options.cells, options.factors))
    return standardise_columns(
        np.sqrt(options.discrete) * between_types + np.sqrt(1 - options.discrete) * within_types
    )


def _draw_loadings(options: _SimulationOptions, rng: np.random.Generator) -> np.ndarray:
    """Draw sparse loadings, as factors by genes."""
    loadings = rng.normal(size=(options.factors, options.genes))
    loadings *= rng.random(loadings.shape).argsort(1) < max(options.density * options.genes, 1)
    return loadings * np.sqrt(_LOG_RATE_VARIANCE * options.genes / (loadings**2).sum())


def _draw_slopes(
    options: _SimulationOptions, loadings: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw each causal variant's factor and slope: a row for the interactions, and one for the persistent effects.

    All variants of a row explain the same variance, summed over the genes.
    """
    factors = rng.integers(options.factors, size=(2, options.causal))
    squared_norms = (loadings**2).sum(1)
    genetic_variance = squared_norms.sum() * options.variance / (1 - options.variance)
    effect_variances = genetic_variance * np.array([[options.rho], [1 - options.rho]])
    signs = rng.choice([-1, 1], factors.shape)
    return factors, signs * np.sqrt(effect_variances / options.causal / squared_norms[factors])


def _draw_dosages(donor_count: int, variant_count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.binomial(2, rng.uniform(0.3, 0.5, variant_count), (donor_count, variant_count))


def _create_names(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{index}" for index in range(count)])


def _format_files(simulation: Simulation) -> Files:
    tables = (
        simulation.genotypes.reset_index(names="donor"),
        simulation.truth,
        simulation.loadings.reset_index(names="gene"),
    )
    texts = dict(zip(_FILES[1:], map(io.format_table, tables), strict=True))
    return {_FILES[0]: partial(io.write_counts, simulation.adata), **texts}
