"""Calibration on the user's own data: tests of permuted genotypes, with and without a persistent effect planted.

The effects are planted in the expression itself. Size factors, contexts and expression PCs are then computed anew,
so the check covers the entire pipeline.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen import engine
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.pair_table import PairFormatter
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.scan import JoinedScan, ScanInputs
from jaxgen.eqtl.study import Study
from jaxgen.io.genotypes import Genotypes
from jaxgen.io.phases import UNPHASED
from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.lines import split_lines
from jaxgen.matrix.operations import Matrix
from jaxgen.messages import suppress_messages
from jaxgen.sim.counts import thin_counts

PLANTED_EFFECT = 0.5
"""The planted effect of an allele: on the log of counts, or in standard deviations of normalised values."""
_PERMUTED_GENES = 500
_PERMUTED_TESTS = 32_000
_PLANTED_TESTS = 2000
# A gene has one planted effect at a time, so few genes need several rounds.
_MAX_ROUNDS = 10


def run_checks(inputs: ScanInputs, genes: pd.DataFrame, session: engine.RunSession) -> pd.DataFrame:
    """Return a row for each test that gave a p-value. `genes` is the real run's table."""
    rng = np.random.default_rng(inputs.options.seed)
    tested = np.unique(np.flatnonzero(genes.status == "ok") // inputs.study.group_count)
    if not len(tested):
        return pd.DataFrame({"check": [], "phenotype_id": [], "variant_id": [], "mlog10p": []})

    def run_check(name: str, gene_count: int, variant_count: int) -> pd.DataFrame:
        selected = np.sort(rng.permutation(tested)[:gene_count])
        pairs, genotypes = _draw_permuted_pairs(inputs, selected, variant_count, rng)
        study = replace(inputs.study, genotyped=np.arange(len(genotypes.donors)))
        if name == "planted":
            study = _plant_effects(study, pairs, genotypes, rng)
        check_inputs = replace(inputs, study=study, genotypes=genotypes, pairs=pairs)
        with suppress_messages():
            scan = JoinedScan(check_inputs, FoldDesigns(study, inputs.genes, inputs.options), session.config)
        results = engine.run_scan(scan, session, f"Check: {name}", resumable=False)
        table = PairFormatter(pairs, [], scan.labels).build_frame(results)
        table = table.dropna(subset="mlog10p").astype({"phenotype_id": str, "variant_id": str})
        return table.assign(check=name)[["check", "phenotype_id", "variant_id", "mlog10p"]]

    tables = [run_check("permuted", _PERMUTED_GENES, _PERMUTED_TESTS // min(len(tested), _PERMUTED_GENES))]
    rounds = min(-(-_PLANTED_TESTS // len(tested)), _MAX_ROUNDS)
    tables += [run_check("planted", _PLANTED_TESTS, 1) for _ in range(rounds)]
    return pd.concat(tables, ignore_index=True)


def _draw_permuted_pairs(
    inputs: ScanInputs, genes: np.ndarray, variant_count: int, rng: np.random.Generator
) -> tuple[Pairs, Genotypes]:
    """Draw `variant_count` of each gene's variants, and give each pair its own permutation of the study's donors."""
    table = inputs.pairs.genes.iloc[genes].reset_index(drop=True)
    drawn = inputs.pairs.order[rng.integers(table.start, table.stop, (variant_count, len(table))).T.ravel()]
    # A listed variant that the genotypes lack cannot be read, and any other serves as well.
    drawn %= len(inputs.genotypes.variants)
    variants = inputs.pairs.variants.iloc[drawn].reset_index(drop=True)
    source = replace(inputs.genotypes, variants=inputs.genotypes.variants[[]])
    arguments = drawn, inputs.study.genotyped, int(rng.integers(2**32))
    reader = partial(_read_permuted, source, *arguments)
    phase_reader = partial(_read_permuted, source.to_phases(), *arguments) if inputs.study.alleles else None
    starts = np.arange(len(table)) * variant_count
    return (
        Pairs(table.assign(start=starts, stop=starts + variant_count), variants, np.arange(len(drawn))),
        Genotypes(
            inputs.genotypes.donors[inputs.study.genotyped], variants, reader, source.source, phase_reader
        ),
    )


def _read_permuted(
    source: Genotypes,
    drawn: np.ndarray,
    genotyped: np.ndarray,
    seed: int,
    rows: np.ndarray,
    donors: np.ndarray,
) -> np.ndarray:
    """Read the permuted variants `rows`. Each has its own seed, so it is the same for any task boundaries."""
    dosages = source.read_compact(drawn[rows], genotyped)
    for row, dosage in zip(rows, dosages, strict=True):
        np.random.default_rng([seed, row]).shuffle(dosage)
    return dosages[:, donors]


def _plant_effects(study: Study, pairs: Pairs, genotypes: Genotypes, rng: np.random.Generator) -> Study:
    """Return `study` with a persistent effect in each gene of `pairs`, which has one variant."""
    dosages = np.ma.masked_invalid(genotypes.read(pairs.order)).astype(float)
    centred = (dosages - dosages.mean(1, keepdims=True)).filled(0)
    plant = partial(_plant_in_matrix, study, pairs.genes.column.to_numpy(), rng)
    planted = replace(study, expression=plant(study.expression, centred))
    if not study.alleles:
        return planted
    phases = genotypes.to_phases().read(pairs.order)
    phases[phases == UNPHASED] = 0
    first, second, bias = study.alleles
    return replace(planted, alleles=(plant(first, centred + phases), plant(second, centred - phases), bias))


def _plant_in_matrix(
    study: Study, columns: np.ndarray, rng: np.random.Generator, matrix: Matrix, dosages: np.ndarray
) -> Matrix:
    """Return a `matrix` of `study` with an effect of each row of centred `dosages` in the gene at that of `columns`."""
    effects = dict(zip(columns, PLANTED_EFFECT * dosages, strict=True))

    def plant_gene(gene: sparse.csc_array, effect: np.ndarray) -> sparse.csc_array:
        if study.has_counts:
            counts = thin_counts(gene.data, effect[study.donors[gene.indices]], rng)
            return sparse.csc_array((counts, gene.indices, gene.indptr), gene.shape)
        values = gene.toarray()
        return sparse.csc_array(values + effect[study.donors, None] * np.nanstd(values))

    def plant_chunk(chunk: slice) -> sparse.csc_array:
        part = matrix[:, chunk]
        part = part if study.has_counts else part.astype(float)
        genes = ((part[:, [index]], effects.get(chunk.start + index)) for index in range(part.shape[1]))
        return sparse.hstack(
            [gene if effect is None else plant_gene(gene, effect) for gene, effect in genes], "csc"
        )

    chunks = map(plant_chunk, split_lines(matrix.indptr, study.memory))
    return (
        DiskSparseMatrix.from_chunks(chunks, "csc", study.memory)
        if isinstance(matrix, DiskSparseMatrix)
        else sparse.hstack([*chunks], "csc")
    )
