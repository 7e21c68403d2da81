"""Simulating log expression from overlapping pathways and confounders, with errors in the annotation."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.errors import InputError
from jaxgen.runs.directory import Files
from jaxgen.runs.options import Options
from jaxgen.validation import require_ranges

MAX_ENTRIES = 2 * 10**9
_BLOCK_VALUES = 2**22
_FILES = ("expression.h5ad", "sets.gmt", "truth.tsv")


class Simulation(NamedTuple):
    """The result of `simulate`.

    Attributes:
        adata: The log expression, with the true states of the sets in `obsm["X_state"]`.
        gene_sets: The annotation, with its errors.
        truth: A row for each true or annotated gene of each set: factor, active, gene, member, annotated, weight.
    """

    adata: AnnData
    gene_sets: dict[str, list[str]]
    truth: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class _SimulationOptions(Options):
    cells: int
    genes: int
    active: int
    inactive: int
    confounders: int
    overlap: float
    missing: float
    spurious: float
    noise: float
    dropout: float
    level: float
    seed: int

    def __post_init__(self) -> None:
        require_ranges(
            cells=(self.cells, 5, 10**7),
            genes=(self.genes, 100, 10**5),
            active=(self.active, 1, 1000),
            inactive=(self.inactive, 0, 1000),
            confounders=(self.confounders, 0, 100),
            overlap=(self.overlap, 0, 1),
            missing=(self.missing, 0, 0.9),
            spurious=(self.spurious, 0, 1),
            noise=(self.noise, 0, 100),
            dropout=(self.dropout, 0, 1000),
            level=(self.level, -100, 100),
            seed=(self.seed, 0, np.inf),
        )
        if self.cells * self.genes > MAX_ENTRIES:
            raise InputError(
                f"`cells` × `genes` is {self.cells * self.genes:,}, above the limit of {MAX_ENTRIES:,} entries."
            )


def simulate(
    *,
    cells: int = 100,
    genes: int = 6000,
    active: int = 5,
    inactive: int = 15,
    confounders: int = 5,
    overlap: float = 0.5,
    missing: float = 0.0,
    spurious: float = 0.0,
    noise: float = 0.1,
    dropout: float = 0.0,
    level: float = 2.0,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Simulation:
    """Simulate log expression from gene sets and confounders, whose states and weights are N(0, 1).

    Sets have at least 20 genes and a median of 50, as Reactome's do.

    Args:
        cells: The number of cells.
        genes: The number of genes.
        active: The number of sets that drive expression.
        inactive: The number of sets that do not.
        confounders: The number of unannotated factors. Each regulates a fifteenth to a half of the genes.
        overlap: The fraction of a set's genes that larger sets also have.
        missing: The fraction of a set's genes that its annotation lacks.
        spurious: The number of wrongly annotated genes, as a fraction of the set's size.
        noise: The standard deviation of the residuals.
        dropout: Above 0, a value y becomes 0 if it is negative, or else with probability exp(−y² / `dropout`).
        level: The mean of the genes' intercepts, whose standard deviation is 1.
        seed: The seed of the random numbers.
        out: A directory to write expression.h5ad, sets.gmt and truth.tsv to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The tuple `adata`, `gene_sets`, `truth`. `adata.obsm["X_state"]` has the true states, and `truth` a row for
        each true or annotated gene of each set: factor, active, gene, member, annotated, weight.
    """
    options = _SimulationOptions(
        cells=cells,
        genes=genes,
        active=active,
        inactive=inactive,
        confounders=confounders,
        overlap=overlap,
        missing=missing,
        spurious=spurious,
        noise=noise,
        dropout=dropout,
        level=level,
        seed=seed,
    )
    with engine.open_run(
        "simulate pathways",
        None,
        options,
        files=_FILES,
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        simulation = _draw_simulation(options)
        return session.publish_result(simulation, partial(_create_files, simulation))


def _draw_simulation(options: _SimulationOptions) -> Simulation:
    rng = np.random.default_rng(options.seed)
    set_count = options.active + options.inactive
    is_member = _draw_sets(set_count, options, rng)
    is_annotated = _add_annotation_errors(is_member, options, rng)
    is_active = rng.permutation(set_count) < options.active
    uniforms = rng.random((options.confounders, options.genes))
    is_confounded = uniforms < rng.uniform(1 / 15, 1 / 2, (options.confounders, 1))
    is_regulated = np.vstack([is_member & is_active[:, None], is_confounded])
    weights = is_regulated * rng.normal(size=is_regulated.shape)
    states = rng.normal(size=(options.cells, len(weights)))
    values = _draw_expression(states, weights, options, rng)

    cell_ids = pd.Index([f"cell{index}" for index in range(options.cells)])
    gene_ids = pd.Index([f"gene{index}" for index in range(options.genes)])
    set_names = pd.Index([f"set{index}" for index in range(set_count)])
    true_states = pd.DataFrame(states[:, :set_count], cell_ids, set_names)
    adata = AnnData(
        values, pd.DataFrame(index=cell_ids), pd.DataFrame(index=gene_ids), obsm={"X_state": true_states}
    )
    gene_sets = {name: [*gene_ids[row]] for name, row in zip(set_names, is_annotated, strict=True)}
    set_indices, gene_indices = np.nonzero(is_member | is_annotated)
    truth = {
        "factor": set_names[set_indices],
        "active": is_active[set_indices],
        "gene": gene_ids[gene_indices],
        "member": is_member[set_indices, gene_indices],
        "annotated": is_annotated[set_indices, gene_indices],
        "weight": weights[set_indices, gene_indices],
    }
    return Simulation(adata, gene_sets, pd.DataFrame(truth))


def _draw_sets(set_count: int, options: _SimulationOptions, rng: np.random.Generator) -> np.ndarray:
    """Return the true membership, sets by genes. The largest set is drawn first."""
    sizes = np.minimum(20 + 30 * np.exp(1.1 * rng.normal(size=set_count)), options.genes * 0.155).astype(int)
    is_member = np.zeros((set_count, options.genes), bool)
    for index in np.argsort(-sizes):
        is_in_larger_set = is_member.any(0)
        overlapping = rng.permutation(np.flatnonzero(is_in_larger_set))[
            : round(options.overlap * sizes[index])
        ]
        is_member[index, overlapping] = True
        # The remaining genes come from no set if possible, and otherwise from larger sets.
        candidates = np.argsort(is_in_larger_set + 2 * is_member[index] + rng.random(options.genes))
        is_member[index, candidates[: sizes[index] - len(overlapping)]] = True
    return is_member


def _add_annotation_errors(
    is_member: np.ndarray, options: _SimulationOptions, rng: np.random.Generator
) -> np.ndarray:
    """Return a copy of `is_member` with missing and spurious genes."""
    is_annotated = is_member.copy()
    for members, annotation in zip(is_member, is_annotated, strict=True):
        size = members.sum()
        annotation[rng.choice(np.flatnonzero(members), round(options.missing * size), replace=False)] = False
        annotation[rng.choice(np.flatnonzero(~members), round(options.spurious * size), replace=False)] = True
    return is_annotated


def _draw_expression(
    states: np.ndarray, weights: np.ndarray, options: _SimulationOptions, rng: np.random.Generator
) -> sparse.csr_array:
    intercepts = rng.normal(options.level, 1, options.genes)
    blocks = []
    for block_states in np.array_split(states, 1 + options.cells * options.genes // _BLOCK_VALUES):
        means = (block_states @ weights + intercepts).astype(np.float32)
        values = means + options.noise * rng.standard_normal(means.shape, np.float32)
        if options.dropout:
            dropout_probabilities = np.exp(-(values**2) / options.dropout)
            values *= (values > 0) & (rng.random(values.shape, np.float32) > dropout_probabilities)
        blocks.append(sparse.csr_array(values))
    return sparse.vstack(blocks)


def _create_files(simulation: Simulation) -> Files:
    return {
        "expression.h5ad": partial(io.write_counts, simulation.adata),
        "sets.gmt": io.format_gene_sets(simulation.gene_sets),
        "truth.tsv": io.format_table(simulation.truth),
    }
