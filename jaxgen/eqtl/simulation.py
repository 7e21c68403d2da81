"""A cohort with known eQTL: random or real genotypes, and their effects planted in real or synthetic counts."""

import pathlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from jaxgen import engine, io, sim
from jaxgen.engine.session import Out
from jaxgen.eqtl.inputs import GenotypeSource, Table
from jaxgen.eqtl.simulated_alleles import AllelicNoise, choose_markers, draw_allelic_reads
from jaxgen.eqtl.simulated_genotypes import Loci, choose_loci, draw_loci
from jaxgen.errors import InputError
from jaxgen.io.haplotypes import write_phased_vcf
from jaxgen.matrix.operations import load_into_memory
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.prep.annotations import Annotation, get_obs_column, resolve_annotation, to_labels
from jaxgen.prep.counts import get_layer_matrix, require_counts
from jaxgen.prep.expression import to_gene_major
from jaxgen.prep.states import build_state_table, principal_components
from jaxgen.runs.counts_file import Counts, to_counts_source
from jaxgen.runs.directory import Files
from jaxgen.runs.options import Options, declare_input, list_genotype_files
from jaxgen.stats.score import normalise_kernel
from jaxgen.validation import require_choice, require_ranges

MAX_ENTRIES = 2 * 10**9
_TYPE_RATIO = 0.75
_SCHEMES = {"thin": sim.thin_counts, "poisson": sim.resample_counts}
_FILES = ("counts.h5ad", "genotypes.tsv", "annotation.tsv", "truth.tsv", "genotypes.vcf")
_ALLELE_LAYERS = ("allele1", "allele2")


class Simulation(NamedTuple):
    """A cohort with known eQTL.

    Attributes:
        adata: The counts, with `obs["donor"]` and `obsm["X_context"]`, and any `obs["cell_type"]` and `obs["disease"]`.
            With `allelic`, the layers "allele1" and "allele2" hold the reads of each haplotype.
        genotypes: Donors by variants, which are named chrom:pos:ref:alt; or real or phased genotypes, opened.
        annotation: Each gene's chromosome and TSS; with `allelic`, also its start and end.
        truth: For each affected gene: its variant, the persistent effect, and the slope on each context.
            With `by`, also the one group in which they act, or "all".
    """

    adata: AnnData
    genotypes: pd.DataFrame | io.Genotypes
    annotation: pd.DataFrame
    truth: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class _SimulationOptions(Options):
    donor: str
    context: Annotation | None = declare_input()
    layer: str | None
    genotypes: GenotypeSource | None = declare_input(list_genotype_files)
    annotation: Table | None = declare_input()
    by: str | None
    specific: float
    cell_types: int
    cases: float
    donors: int
    cells: int
    genes: int
    contexts: int
    variants: int
    linkage: float
    affected: float
    variance: float
    rho: float
    scheme: str
    allelic: float
    allelic_dispersion: float
    reference_bias: float
    phase_errors: float
    imprinted: float
    seed: int

    def __post_init__(self) -> None:
        require_choice("scheme", self.scheme, _SCHEMES)
        if self.annotation is not None and self.genotypes is None:
            raise InputError("`annotation` locates genes among real `genotypes`. Give those too.")
        require_ranges(
            donors=(self.donors, 3, 20_000),
            cells=(self.cells, 1, 10**6),
            genes=(self.genes, 1, 10**5),
            contexts=(self.contexts, 1, 200),
            variants=(self.variants, 1, 10**5),
            linkage=(self.linkage, 0, 0.9999),
            affected=(self.affected, 0, 1),
            variance=(self.variance, 0, 10),
            specific=(self.specific, 0, 1),
            cell_types=(self.cell_types, 1, 100),
            cases=(self.cases, 0, 1),
            rho=(self.rho, 0, 1),
            allelic=(self.allelic, 0, 1),
            allelic_dispersion=(self.allelic_dispersion, 0, 100),
            reference_bias=(self.reference_bias, 0.1, 0.9),
            phase_errors=(self.phase_errors, 0, 0.5),
            imprinted=(self.imprinted, 0, 1),
            seed=(self.seed, 0, np.inf),
            entries=(self.donors * self.genes * max(self.cells, self.variants), 0, MAX_ENTRIES),
        )


def simulate(
    counts: Counts | None = None,
    *,
    donor: str = "donor",
    context: Annotation | None = None,
    layer: str | None = None,
    genotypes: GenotypeSource | None = None,
    annotation: Table | None = None,
    by: str | None = None,
    specific: float = 0.5,
    cell_types: int = 1,
    cases: float = 0.0,
    donors: int = 50,
    cells: int = 100,
    genes: int = 200,
    contexts: int = 10,
    variants: int = 20,
    linkage: float = 0.9,
    affected: float = 0.2,
    variance: float = 0.1,
    rho: float = 0.5,
    scheme: str = "thin",
    allelic: float = 0.0,
    allelic_dispersion: float = 0.2,
    reference_bias: float = 0.5,
    phase_errors: float = 0.0,
    imprinted: float = 0.0,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Simulation:
    """Plant the effect dosage · (β + context · slopes) in the log of counts.

    β is drawn from N(0, variance · (1 − ρ)), and each slope from N(0, variance · ρ).

    Args:
        counts: Real counts to plant the effects in, as an AnnData or a path.
            Without them, overdispersed counts are drawn first.
        donor: The obs column of the real counts' donors.
        context: Their context, scaled here to a total variance of 1. By default, 10 principal components.
        layer: Their layer, if not X.
        genotypes: Real genotypes, in place of random ones. Donors are matched by id; if no id matches, they take the
            ids of the first genotyped donors. A gene's causal variant is a common one in cis.
        annotation: The genes' positions among those genotypes. By default, genes lie at evenly spaced variants.
        by: An obs column of cell types or of donor groups, such as "cell_type" or "disease".
        specific: The fraction of the eQTL that act in only one group of `by`.
        cell_types: The number of synthetic cell types, `obs["cell_type"]`. Each has 3/4 of the cells of the last.
        cases: The fraction of synthetic donors whose `obs["disease"]` is "case".
        donors: The number of synthetic donors.
        cells: The synthetic cells of each donor.
        genes: The number of synthetic genes.
        contexts: The dimensions of the synthetic context.
        variants: The variants near each gene. The middle one is causal.
        linkage: The correlation between neighbouring variants' liabilities.
        affected: The fraction of genes with an eQTL.
        variance: The total variance of an allele's effect.
        rho: The fraction of that variance that varies with the context.
        scheme: "thin" keeps a binomial fraction of each count; "poisson" draws about 1 + count,
            as CellRegMap's authors did.
        allelic: If not 0, effects act on each haplotype, and about this fraction of the reads is assigned to one.
            A gene is counted at three common variants, in the donors who are heterozygous there.
        allelic_dispersion: The overdispersion θ of a cell's beta-binomial split between the haplotypes.
        reference_bias: The fraction of REF among the reads at such a variant, without an imbalance.
        phase_errors: The fraction of donors whose phase switches between a gene and its causal variant.
        imprinted: The fraction of genes of which each donor expresses nearly only one haplotype.
        seed: The seed of the random numbers.
        out: A directory to write counts.h5ad, annotation.tsv, truth.tsv and any random genotypes to: as
            genotypes.tsv, or with `allelic` as genotypes.vcf.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The counts, the genotypes, the gene positions and the planted effects.
    """
    options = _SimulationOptions(
        donor=donor,
        context=context,
        layer=layer,
        genotypes=genotypes,
        annotation=annotation,
        by=by,
        specific=specific,
        cell_types=cell_types,
        cases=cases,
        donors=donors,
        cells=cells,
        genes=genes,
        contexts=contexts,
        variants=variants,
        linkage=linkage,
        affected=affected,
        variance=variance,
        rho=rho,
        scheme=scheme,
        allelic=allelic,
        allelic_dispersion=allelic_dispersion,
        reference_bias=reference_bias,
        phase_errors=phase_errors,
        imprinted=imprinted,
        seed=seed,
    )
    source = None if counts is None else to_counts_source(counts)
    with engine.open_run(
        "simulate eqtl",
        source,
        options,
        files=_FILES,
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        rng = np.random.default_rng(seed)
        if source is None:
            adata = _draw_counts(options, rng)
        else:
            adata = _prepare_real_counts(session.read_counts(), options, session.config.memory)
        if genotypes is None:
            donor_ids = adata.obs.donor.cat.categories
            require_ranges(dosages=(len(donor_ids) * adata.n_vars * variants, 0, MAX_ENTRIES))
            loci = draw_loci(adata.var_names, donor_ids, variants, linkage, allelic > 0, rng)
        else:
            opened = io.read_genotypes(genotypes, phased=allelic > 0)
            adata = _match_donors(adata, opened)
            loci = choose_loci(adata.var_names, adata.obs.donor.cat.categories, opened, annotation, rng)
        simulation = _plant_effects(adata, loci, options, rng)
        return session.publish_result(simulation, partial(_format_files, simulation, genotypes is None))


def _match_donors(adata: AnnData, genotypes: io.Genotypes) -> AnnData:
    """Return the cells of `adata` whose donors have `genotypes`. If none has, all take genotyped donors' ids."""
    donors = adata.obs.donor
    if not donors.isin(genotypes.donors).any():
        donor_count = len(donors.cat.categories)
        if donor_count > len(genotypes.donors):
            message = (
                f"it has {len(genotypes.donors):,} donors, and the counts have {donor_count:,} other ones."
            )
            raise InputError(message, genotypes.source)
        logger.info(f"The donors take the ids of the first {donor_count:,} genotyped ones.")
        donors = donors.cat.rename_categories(genotypes.donors[:donor_count].astype(object))
    adata.obs["donor"] = donors
    return adata[donors.isin(genotypes.donors)].copy()


def _plant_effects(
    adata: AnnData, loci: Loci, options: _SimulationOptions, rng: np.random.Generator
) -> Simulation:
    """Draw the effects of the causal variants of `loci`, and replace the counts of `adata`."""
    cell_donors = adata.obs.donor.cat.codes.to_numpy()
    gene_count = adata.n_vars
    is_affected = rng.permutation(gene_count) < round(options.affected * gene_count)
    is_affected &= pd.notna(loci.variant_ids)
    design = np.column_stack([np.ones(adata.n_obs), adata.obsm["X_context"]])
    deviations = np.sqrt(options.variance * np.r_[1 - options.rho, np.full(design.shape[1] - 1, options.rho)])
    slopes = is_affected[:, None] * deviations * rng.normal(size=(gene_count, len(deviations)))
    groups = None
    if options.by is not None:
        groups = to_labels(get_obs_column(adata, options.by, "by")).cat
        is_specific = rng.random(gene_count) < options.specific
        targets = np.where(is_specific, rng.integers(len(groups.categories), size=gene_count), -1)
    markers = (
        choose_markers(loci, adata.var_names, adata.obs.donor.cat.categories) if options.allelic else None
    )
    noise = AllelicNoise(*(getattr(options, name) for name in AllelicNoise._fields))
    plant_effects = _SCHEMES[options.scheme]
    chunks = []
    for genes in np.array_split(
        np.arange(gene_count), min(gene_count, 1 + gene_count * adata.n_obs // 2**22)
    ):
        g = loci.dosages[genes]
        dosages = (g - g.mean(1, keepdims=True))[:, cell_donors]
        effects = slopes[genes] @ design.T
        if groups is not None:
            effects *= (targets[genes, None] < 0) | (targets[genes, None] == groups.codes.to_numpy())
        counts = adata.X[:, genes].T.toarray()
        if markers is None:
            planted = [plant_effects(counts, dosages * effects, rng)]
        else:
            phases = markers.causal[genes], markers.sites[genes]
            planted = draw_allelic_reads(
                counts, (effects, dosages), phases, cell_donors, noise, plant_effects, rng
            )
        chunks.append([sparse.csr_array(x.astype(np.int32)) for x in planted])
    adata.X, *layers = (sparse.vstack(x).T.tocsr() for x in zip(*chunks, strict=True))
    annotation = loci.annotation
    if markers is not None:
        adata.layers.update(zip(_ALLELE_LAYERS, layers, strict=True))
        annotation = annotation.assign(
            start=annotation.tss, end=annotation.gene_id.map(markers.ends).astype(int)
        )

    truth = pd.DataFrame(slopes, columns=["persistent", *(f"slope{k}" for k in range(1, len(deviations)))])
    truth = pd.DataFrame({"phenotype_id": adata.var_names, "variant_id": loci.variant_ids}).join(truth)
    if groups is not None:
        truth["group"] = np.append(groups.categories, "all")[targets]
    return Simulation(adata, loci.genotypes, annotation, truth[is_affected].reset_index(drop=True))


def _draw_counts(options: _SimulationOptions, rng: np.random.Generator) -> AnnData:
    """Draw negative binomial counts, with a level and a response to the context for each donor."""
    donor_count = options.donors
    cell_donors = np.repeat(np.arange(donor_count), options.cells)
    noise = rng.normal(size=(len(cell_donors), options.contexts))
    context = normalise_kernel(noise + 0.3 * rng.normal(size=(donor_count, options.contexts))[cell_donors])
    sizes = np.exp(0.3 * rng.normal(size=(donor_count, options.cells)))
    cell_types = np.zeros(sizes.shape, int)
    if options.cell_types > 1:
        frequencies = _TYPE_RATIO ** np.arange(options.cell_types)
        cell_types = rng.choice(options.cell_types, sizes.shape, p=frequencies / frequencies.sum())
    columns = []
    for level in rng.normal(-0.5, 1.2, options.genes):
        slopes = 0.5 * rng.normal(size=options.contexts) + 0.1 * rng.normal(
            size=(donor_count, options.contexts)
        )
        responses = (context.reshape(*sizes.shape, -1) @ slopes[..., None])[..., 0]
        effects = responses + 0.2 * rng.normal(size=(donor_count, 1))
        if options.cell_types > 1:
            effects += 0.5 * rng.normal(size=options.cell_types)[cell_types]
        means = sizes * np.exp(level + effects) * rng.gamma(5, 1 / 5, sizes.shape)
        columns.append(sparse.csc_array(rng.poisson(means).astype(np.int32).reshape(-1, 1)))
    labels = pd.Categorical.from_codes(cell_donors, [f"donor{i}" for i in range(donor_count)])
    obs = pd.DataFrame({"donor": labels}, [f"cell{i}" for i in range(len(cell_donors))])
    if options.cell_types > 1:
        obs["cell_type"] = pd.Categorical(cell_types.ravel()).rename_categories("type{}".format)
    if options.cases:
        is_case = rng.permutation(donor_count) < round(options.cases * donor_count)
        obs["disease"] = pd.Categorical(np.where(is_case, "case", "control")[cell_donors])
    var = pd.DataFrame(index=[f"gene{i}" for i in range(options.genes)])
    return AnnData(sparse.hstack(columns), obs, var, obsm={"X_context": context})


def _prepare_real_counts(adata: AnnData, options: _SimulationOptions, memory: MemoryConfig) -> AnnData:
    """Return the cells of `adata` that have a donor and a context, in the layout of `Simulation.adata`."""
    matrix = load_into_memory(get_layer_matrix(adata, options.layer, "layer", memory))
    matrix = to_gene_major(matrix, adata.obs_names, adata.var_names)
    require_counts(matrix, adata.obs_names, adata.var_names, "the expression", "layer")
    ids = to_labels(get_obs_column(adata, options.donor, "donor"))
    if options.context is None:
        context = pd.DataFrame(principal_components(matrix, seed=options.seed))
    else:
        context = resolve_annotation(adata, options.context, "context")
    rows = np.flatnonzero(ids.notna() & context.notna().all(axis=1))
    if len(rows) < 2:
        raise InputError(f"{len(rows)} cells have both a `donor` and a `context`, and at least 2 are needed.")
    obs = adata.obs.iloc[rows].assign(donor=ids.iloc[rows].cat.remove_unused_categories().array)
    var = pd.DataFrame(index=make_index_unique(adata.var_names.copy()))
    obsm = {"X_context": build_state_table(context.iloc[rows], "context").to_numpy()}
    return AnnData(matrix[rows], obs, var, obsm=obsm)


def _format_files(simulation: Simulation, has_random_genotypes: bool) -> Files:
    counts, genotype_table, annotation, truth, vcf = _FILES
    files: dict[str, str | Callable[[pathlib.Path], object]] = {
        counts: partial(io.write_counts, simulation.adata),
        annotation: io.format_table(simulation.annotation),
        truth: io.format_table(simulation.truth),
    }
    genotypes = simulation.genotypes
    if isinstance(genotypes, pd.DataFrame):
        return files | {genotype_table: io.format_table(genotypes.reset_index(names="donor"))}
    return files | {vcf: partial(write_phased_vcf, genotypes)} if has_random_genotypes else files
