"""Allelic counts drawn from the scDALI model, with their true effects."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import expit, logit

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.errors import InputError
from jaxgen.runs.directory import Files
from jaxgen.runs.options import Options
from jaxgen.stats.score import normalise_kernel
from jaxgen.validation import require_ranges

MAX_ENTRIES = 10**9
_COUNTS_FILE = "counts.h5ad"
_TRUTH_FILE = "truth.tsv"
# The values of the dense cells x features arrays that are drawn at a time.
_CHUNK_VALUES = 2**22


@dataclass(frozen=True, kw_only=True)
class _SimulationOptions(Options):
    cells: int
    features: int
    dims: int
    clusters: int
    coverage: float
    depth: float
    dispersion: float
    affected: float
    variance: float
    rho: float
    discrete: float
    base_rate: float
    donors: int
    donor_variance: float
    keep_rates: bool
    seed: int

    def __post_init__(self) -> None:
        require_ranges(
            cells=(self.cells, 2, 10**7),
            features=(self.features, 1, 10**7),
            dims=(self.dims, 1, 200),
            clusters=(self.clusters, 2, 200),
            donors=(self.donors, 1, self.cells),
            depth=(self.depth, 1, 10**5),
            dispersion=(self.dispersion, 0, 100),
            variance=(self.variance, 0, 100),
            donor_variance=(self.donor_variance, 0, 100),
            coverage=(self.coverage, 0, 1),
            affected=(self.affected, 0, 1),
            rho=(self.rho, 0, 1),
            discrete=(self.discrete, 0, 1),
            base_rate=(self.base_rate, 0.001, 0.999),
            seed=(self.seed, 0, np.inf),
        )
        entry_count = self.cells * self.features * max(self.coverage, self.keep_rates)
        if entry_count > MAX_ENTRIES:
            raise InputError(
                f"the simulation would store {entry_count:,.0f} entries, above the limit of {MAX_ENTRIES:,}. "
                "Lower `cells`, `features` or `coverage`; `keep_rates` stores every entry."
            )


class _Population(NamedTuple):
    """The simulated cells."""

    clusters: np.ndarray
    donors: np.ndarray
    states: np.ndarray
    kernel_factor: np.ndarray
    """F, where K = FFᵀ."""


def simulate(
    *,
    cells: int = 2000,
    features: int = 1000,
    dims: int = 8,
    clusters: int = 5,
    coverage: float = 0.19,
    depth: float = 1.5,
    dispersion: float = 0.5,
    affected: float = 0.1,
    variance: float = 0.2,
    rho: float = 0.5,
    discrete: float = 0.0,
    base_rate: float = 0.5,
    donors: int = 1,
    donor_variance: float = 0.0,
    keep_rates: bool = False,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> AnnData:
    """Draw logit rates from N(logit base_rate, variance · ((1 − ρ) 11ᵀ + ρK)), and counts from those.

    Args:
        cells: The number of cells.
        features: The number of features.
        dims: The dimensions of the continuous state, `obsm["X_state"]`. The totals depend on it too.
        clusters: The number of clusters of that state, `obs["cluster"]`.
        coverage: The mean fraction of the cells in which a feature has reads.
        depth: The mean number of reads in a covered cell.
        dispersion: θ of the beta-binomial.
        affected: The fraction of features with an imbalance, `var["affected"]`.
        variance: The total variance of that imbalance, on the logit scale.
        rho: The fraction of the variance that varies with the state.
        discrete: The weight of the clusters' kernel in K; the continuous state's kernel has the rest.
        base_rate: The rate without imbalance.
        donors: The number of donors, `obs["donor"]`. They differ in their mix of states.
        donor_variance: The variance of the donors' logit rates, which average to 0 in each feature.
        keep_rates: Keep the true rate of every cell, with or without reads, in `layers["rate"]`.
        seed: The seed of the random numbers.
        out: A directory to write counts.h5ad, truth.tsv and run.json to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        Cells by features, with the totals in X and allele 1 in `layers["allele1"]`. `var` holds the true effects.
    """
    options = _SimulationOptions(
        cells=cells,
        features=features,
        dims=dims,
        clusters=clusters,
        coverage=coverage,
        depth=depth,
        dispersion=dispersion,
        affected=affected,
        variance=variance,
        rho=rho,
        discrete=discrete,
        base_rate=base_rate,
        donors=donors,
        donor_variance=donor_variance,
        keep_rates=keep_rates,
        seed=seed,
    )
    with engine.open_run(
        "simulate allelic",
        None,
        options,
        files=[_COUNTS_FILE, _TRUTH_FILE],
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        adata = _draw_study(options)
        session.publish_result(None, partial(_format_files, adata))
    return adata


def _format_files(adata: AnnData) -> Files:
    truth = io.format_table(adata.var.reset_index(names="feature"))
    return {_COUNTS_FILE: partial(io.write_counts, adata), _TRUTH_FILE: truth}


def _draw_study(options: _SimulationOptions) -> AnnData:
    rng = np.random.default_rng(options.seed)
    population = _draw_population(rng, options)
    is_affected = rng.permutation(options.features) < round(options.affected * options.features)
    scales = np.sqrt(options.variance) * is_affected
    shifts = scales * np.sqrt(1 - options.rho) * rng.normal(size=options.features)

    total_chunks = []
    allele1_chunks = []
    rate_chunks = []
    chunk_count = min(options.features, 1 + options.cells * options.features // _CHUNK_VALUES)
    for chunk in np.array_split(np.arange(options.features), chunk_count):
        is_covered = _draw_coverage(rng, population, len(chunk), options.coverage)
        logits = _draw_logits(rng, population, shifts[chunk], scales[chunk], options)
        if options.keep_rates:
            rate_chunks.append(expit(logits).astype(np.float32))
        total, allele1 = _draw_counts(rng, is_covered, logits, options)
        total_chunks.append(total)
        allele1_chunks.append(allele1)

    layers = {"allele1": sparse.vstack(allele1_chunks).T.tocsr()}
    layers["allele1"].eliminate_zeros()
    if options.keep_rates:
        layers["rate"] = np.vstack(rate_chunks).T
    obs = {
        "cluster": [f"cluster{i}" for i in population.clusters],
        "donor": [f"donor{i}" for i in population.donors],
    }
    var = {
        "affected": is_affected,
        "homogeneous_effect": shifts,
        "heterogeneous_variance": options.rho * scales**2,
    }
    return AnnData(
        sparse.vstack(total_chunks).T.tocsr(),
        obs=pd.DataFrame(obs, [f"cell{i}" for i in range(options.cells)], dtype="category"),
        var=pd.DataFrame(var, [f"feature{i}" for i in range(options.features)]),
        obsm={"X_state": population.states},
        layers=layers,
    )


def _draw_population(rng: np.random.Generator, options: _SimulationOptions) -> _Population:
    clusters = rng.permutation(options.cells) % options.clusters
    centres = rng.normal(size=(options.clusters, options.dims))
    states = normalise_kernel(centres[clusters] + rng.normal(size=(options.cells, options.dims)))
    ranks = (states[:, 0] + rng.normal(size=options.cells)).argsort().argsort()
    indicators = normalise_kernel(np.eye(options.clusters)[clusters])
    factor = np.column_stack([np.sqrt(1 - options.discrete) * states, np.sqrt(options.discrete) * indicators])
    return _Population(clusters, ranks * options.donors // options.cells, states, factor)


def _draw_coverage(
    rng: np.random.Generator, population: _Population, feature_count: int, coverage: float
) -> sparse.csr_array:
    """Return whether each feature has reads in each cell, with probabilities whose mean is `coverage`."""
    cell_count, dimension_count = population.states.shape
    levels = 0.4 * rng.normal(size=(feature_count, 1))
    activity = np.exp(levels + 0.7 * rng.normal(size=(feature_count, dimension_count)) @ population.states.T)
    # Probabilities saturate at 1, so the scale is a fixed point. It is found on about 100 cells.
    sample = activity[:, :: 1 + cell_count // 100]
    scale = 1.0
    for _ in range(10):
        scale *= coverage / max(np.minimum(scale * sample, 1).mean(), 1e-12)
    return sparse.csr_array(rng.random((feature_count, cell_count)) < scale * activity)


def _draw_logits(
    rng: np.random.Generator,
    population: _Population,
    shifts: np.ndarray,
    scales: np.ndarray,
    options: _SimulationOptions,
) -> np.ndarray:
    """Return the logit rates, features by cells, given each feature's mean shift and total sd."""
    factor = population.kernel_factor
    slopes = (scales * np.sqrt(options.rho))[:, None] * rng.normal(size=(len(scales), factor.shape[1]))
    donor_effects = np.sqrt(options.donor_variance) * rng.normal(size=(len(scales), options.donors))
    donor_effects -= donor_effects.mean(1, keepdims=True)
    return (
        logit(options.base_rate) + shifts[:, None] + slopes @ factor.T + donor_effects[:, population.donors]
    )


def _draw_counts(
    rng: np.random.Generator, is_covered: sparse.csr_array, logits: np.ndarray, options: _SimulationOptions
) -> list[sparse.csr_array]:
    """Return the totals and the counts of allele 1, features by cells."""
    rates = expit(logits[is_covered.nonzero()]).clip(1e-9, 1 - 1e-9)
    if options.dispersion > 0:
        rates = rng.beta(rates / options.dispersion, (1 - rates) / options.dispersion)
    total = rng.geometric(1 / options.depth, len(rates))
    return [
        sparse.csr_array((counts.astype(np.int32), is_covered.indices, is_covered.indptr), logits.shape)
        for counts in (total, rng.binomial(total, rates))
    ]
