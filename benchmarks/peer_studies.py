"""The files on which jaxgen, tensorQTL and quasar are compared."""

from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
from anndata import AnnData
from bed_reader import to_bed
from scipy import sparse

import jaxgen
from jaxgen.prep.expression import normalise_quantiles

# As in GEUVADIS, a variant lies in the windows of about 5 genes.
GENE_SPACING = 400_000
GENES_PER_CHROMOSOME = 500
QUASAR_GENES = 80
TYPE_COUNT = 10
CONTEXTS = [f"c{index}" for index in range(10)]


def draw_genotypes(genes: pd.Index, donor_count: int, window_variants: int) -> tuple[pd.DataFrame, ...]:
    """Return the genes' positions, the variants' positions and their dosages, variants by donors."""
    chromosomes, ranks = np.divmod(np.arange(len(genes)), GENES_PER_CHROMOSOME)
    tss = (ranks + 3) * GENE_SPACING
    annotation = pd.DataFrame({"#chr": chromosomes + 1, "start": tss - 1, "end": tss, "phenotype_id": genes})
    variants = pd.concat(
        pd.DataFrame({"chrom": chrom, "pos": np.arange(200_000, end + 10**6, 2 * 10**6 // window_variants)})
        for chrom, end in annotation.groupby("#chr").end.max().items()
    ).reset_index(drop=True)
    variants["id"] = "chr" + variants.chrom.astype(str) + "_" + variants.pos.astype(str) + "_A_G"
    dosages = jaxgen.sim.draw_dosages(
        donor_count, len(variants), np.random.default_rng(0), linkage=0.9, maf=0.08
    )
    return annotation, variants, pd.DataFrame(dosages.astype(np.int8), copy=False)


def write_pgen(prefix: Path, variants: pd.DataFrame, dosages: np.ndarray, donors: list[str]) -> None:
    """Write PLINK 2 files of the `variants` and `dosages` of `draw_genotypes`."""
    with pgenlib.PgenWriter(bytes(prefix.with_suffix(".pgen")), len(donors), len(variants), False) as writer:
        writer.append_biallelic_batch(np.ascontiguousarray(dosages))
    variants.assign(ref="A", alt="G").to_csv(
        prefix.with_suffix(".pvar"), sep="\t", index=False, header=["#CHROM", "POS", "ID", "REF", "ALT"]
    )
    prefix.with_suffix(".psam").write_text("#IID\tSEX\n" + "".join(f"{donor}\tNA\n" for donor in donors))


def write_bulk_study(
    directory: Path, gene_count: int, donor_count: int = 445, window_variants: int = 5000
) -> list[Path]:
    """Write inverse-normal values with 26 covariates, and `window_variants` cis variants for each gene."""
    paths = [directory / name for name in ("bulk", "expression.bed", "covariates.tsv")]
    if paths[1].exists():
        return paths
    rng = np.random.default_rng(1)  # the genotypes have the seed 0
    donors = [f"donor{index}" for index in range(donor_count)]
    genes = pd.Index([f"gene{index}" for index in range(gene_count)])
    annotation, variants, dosages = draw_genotypes(genes, len(donors), window_variants)
    write_pgen(directory / "bulk", variants, dosages.to_numpy(), donors)
    covariates = pd.DataFrame(rng.normal(size=(26, len(donors))), [f"factor{i}" for i in range(26)], donors)
    covariates.rename_axis("ID").to_csv(directory / "covariates.tsv", sep="\t")
    values = (
        rng.normal(size=(gene_count, len(donors)))
        + 0.2 * rng.normal(size=(gene_count, 26)) @ covariates.to_numpy()
    )
    scores = pd.DataFrame(normalise_quantiles(values), columns=donors)
    annotation.join(scores).to_csv(directory / "expression.bed", sep="\t", index=False, float_format="%.6f")
    return paths


def resample_cells(path: Path, gene_count: int) -> AnnData:
    """Draw 500 donors x 200 cells from the real counts at `path`, with their PCs as the context.

    Genes are repeated to `gene_count`. Each gene varies between donors, with a standard deviation of 0.15 in the log.
    """
    rng = np.random.default_rng(0)
    source = sparse.csr_array(jaxgen.io.read_counts(path).X, dtype=np.int32)
    rows = rng.integers(source.shape[0], size=100_000)
    donors = np.arange(len(rows)) // 200
    counts = source[rows].tocsc()[:, rng.permutation(gene_count) % source.shape[1]]
    for entries in map(slice, counts.indptr[:-1], counts.indptr[1:]):
        effects = rng.normal(0, 0.15, 500)[donors[counts.indices[entries]]]
        counts.data[entries] = rng.binomial(counts.data[entries], np.exp(np.minimum(effects - 0.3, 0)))
    counts.eliminate_zeros()
    obs = pd.DataFrame({"donor": pd.Categorical(donors).rename_categories("donor{}".format)}).rename(
        index="cell{}".format
    )
    var = pd.DataFrame(index=[f"gene{index}" for index in range(gene_count)])
    return AnnData(counts, obs, var, obsm={"X_context": jaxgen.prep.principal_components(source)[rows]})


def write_cell_study(directory: Path, gene_count: int, real_counts: Path | None = None) -> None:
    """Write 500 donors x 200 cells with 10 contexts, and 2,000 variants for each gene. Every fifth has an eQTL."""
    if (directory / f"counts1-type{TYPE_COUNT - 1}.tsv").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    if real_counts is None:
        adata = jaxgen.eqtl.simulate(donors=500, cells=200, genes=gene_count, variants=1, affected=0).adata
    else:
        adata = resample_cells(real_counts, gene_count)
    annotation, variants, dosages = draw_genotypes(adata.var_names, 500, 2000)
    loci = pd.MultiIndex.from_frame(variants[["chrom", "pos"]])
    causal = loci.get_indexer(pd.MultiIndex.from_frame(annotation[["#chr", "end"]]))[:QUASAR_GENES:5]
    counts = adata.X.tocsc()
    context = adata.obsm["X_context"] / adata.obsm["X_context"].std(0)
    rng = np.random.default_rng(1)
    for gene, variant in zip(range(0, QUASAR_GENES, 5), causal, strict=True):
        entries = slice(*counts.indptr[gene : gene + 2])
        cells = counts.indices[entries]
        dosage = dosages.to_numpy()[variant] - dosages.to_numpy()[variant].mean()
        effects = dosage[adata.obs.donor.cat.codes.to_numpy()[cells]] * (0.15 + 0.15 * context[cells, 0])
        counts.data[entries] = jaxgen.sim.thin_counts(counts.data[entries], effects, rng)
    obs = adata.obs.assign(**dict(zip(CONTEXTS, context.T, strict=True)), size=counts.sum(1))
    frequencies = 0.75 ** np.arange(TYPE_COUNT)
    obs["cell_type"] = pd.Categorical(rng.choice(TYPE_COUNT, len(obs), p=frequencies / frequencies.sum()))
    jaxgen.io.write_counts(AnnData(counts.tocsr(), obs, adata.var), directory / "cells.h5ad")
    annotation.to_csv(directory / "genes.bed", sep="\t", index=False)
    _write_plink(directory / "cells.bed", variants, dosages, obs.donor.cat.categories)

    # quasar gets a few genes, in two halves, and just the variants of their windows.
    is_near = (variants.chrom == 1) & (variants.pos < annotation.end[QUASAR_GENES - 1] + 10**6)
    _write_plink(directory / "quasar.bed", variants[is_near], dosages[is_near], obs.donor.cat.categories)
    values = pd.DataFrame(counts[:, :QUASAR_GENES].toarray(), obs.index, adata.var_names[:QUASAR_GENES])
    _write_quasar_tables(directory, "", obs, values)
    for cell_type, cells in obs.groupby("cell_type", observed=True):
        _write_quasar_tables(directory, f"-type{cell_type}", cells, values)


def _write_quasar_tables(directory: Path, suffix: str, obs: pd.DataFrame, counts: pd.DataFrame) -> None:
    ids = pd.DataFrame({"sample_id": obs.donor, "cell_id": obs.index})
    tables = {"covariates": obs[CONTEXTS], "offsets": np.log(obs["size"]).rename("offset")}
    tables |= {
        f"counts{half}": counts[genes] for half, genes in enumerate(np.split(counts.columns.to_numpy(), 2))
    }
    for name, table in tables.items():
        ids.join(table).to_csv(directory / f"{name}{suffix}.tsv", sep="\t", index=False)


def _write_plink(path: Path, variants: pd.DataFrame, dosages: pd.DataFrame, donors: pd.Index) -> None:
    alleles = {"allele_1": ["G"] * len(variants), "allele_2": ["A"] * len(variants)}
    names = {"iid": donors, "sid": variants.id, "chromosome": variants.chrom, "bp_position": variants.pos}
    to_bed(path, np.ascontiguousarray(dosages).T, names | alleles)
