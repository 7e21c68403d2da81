"""The combined test beside the stored results of TReCASE and of WASP's combined haplotype test, on their examples."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from timing import print_row

import jaxgen

ALLELES = {"allele1": "allele1", "allele2": "allele2"}


def screen_region(
    counts: np.ndarray, haplotypes: np.ndarray, sizes: np.ndarray, covariates: np.ndarray | None
) -> pd.DataFrame:
    """Test one bulk feature, whose `counts` are its totals and the reads of each haplotype, by donors."""
    donors = [f"donor{index}" for index in range(counts.shape[1])]
    total, *alleles = counts[:, :, None]
    adata = AnnData(
        total, pd.DataFrame({"size": sizes}, donors), layers=dict(zip(ALLELES, alleles, strict=True))
    )
    genotypes = jaxgen.io.wrap_haplotypes(
        haplotypes, [f"v{index}" for index in range(len(haplotypes))], donors
    )
    options = {"size_factor": "size", "covariates": covariates, "all_pairs": True, "maf": 0, "quiet": True}
    return jaxgen.eqtl.association(adata, genotypes, **options, **ALLELES).pairs


def compare_with_trecase(directory: Path) -> pd.DataFrame:
    """Return both tools' p-values for the three genes under `directory`. The first covariate is the log depth."""
    tables = []
    for path in sorted(directory.glob("*_discr/v2_*_trecase.txt")):
        counts = np.array([np.loadtxt(path.with_name(f"gene_{name}.dat")) for name in ("tot", "a1", "a2")])
        codes = pd.read_csv(path.with_name("gene_gens.dat"), sep=r"\s+", header=None, index_col=0).to_numpy()
        covariates = np.loadtxt(path.with_name("Xmat.dat"))
        # The codes 0, 1, 3 and 4 stand for 0|0, 0|1, 1|0 and 1|1.
        haplotypes = np.stack([codes >= 3, np.isin(codes, [1, 4])], 1)
        pairs = screen_region(counts, haplotypes, np.ones(len(covariates)), covariates)
        peer = pd.read_csv(path, sep="\t")
        columns = {"combined": peer.Joint_Pvalue, "total": peer.TReC_Pvalue, "allelic": peer.ASE_Pvalue}
        tables.append(pairs.assign(gene=path.parent.name, peer_slope=peer.Joint_b / 2, **columns))
    return pd.concat(tables)


def compare_with_wasp(directory: Path) -> pd.DataFrame:
    """Return both tools' p-values for every tested variant. Each has a region of its own, and the region one row."""
    peer = pd.read_csv(directory / "cht_results.txt", sep="\t").drop_duplicates("TEST.SNP.POS", keep=False)
    files = sorted(directory.glob("haplotype_read_counts.*.adjusted.hetp.txt.gz"))
    positions = peer["TEST.SNP.POS"].astype(str)
    tables = [pd.read_csv(path, sep=r"\s+", dtype=str, keep_default_na=False) for path in files]
    tables = [x.drop_duplicates(positions.name).set_index(positions.name).loc[positions] for x in tables]

    def stack_column(name: str) -> pd.DataFrame:
        return pd.concat(
            [table[name] for table in tables], axis=1, keys=[f"donor{i}" for i in range(len(tables))]
        )

    def sum_reads(name: str) -> np.ndarray:
        return (
            stack_column(name).map(lambda text: sum(int(x) for x in text.split(";") if x != "NA")).to_numpy()
        )

    calls = stack_column("TEST.SNP.HAPLOTYPE")
    haplotypes = np.stack([calls.map(lambda call, i=i: call[i] == "1") for i in (0, 2)], 1)
    ref, alt = sum_reads("REGION.SNP.REF.HAP.COUNT"), sum_reads("REGION.SNP.ALT.HAP.COUNT")
    is_alt_first = haplotypes[:, 0]
    totals = stack_column("REGION.READ.COUNT").astype(int)
    alleles = np.where(is_alt_first, alt, ref).T, np.where(is_alt_first, ref, alt).T
    adata = AnnData(totals.T, layers=dict(zip(ALLELES, alleles, strict=True)))
    genotypes = jaxgen.io.wrap_haplotypes(haplotypes, calls.index, calls.columns)
    listed = pd.DataFrame({"phenotype_id": calls.index, "variant_id": calls.index})
    options = {"pairs": listed, "maf": 0, "kinship": None, "genotype_pcs": 0, "quiet": True}
    pairs = jaxgen.eqtl.association(adata, genotypes, **options, **ALLELES).pairs
    peer_slopes = np.log((peer.BETA / peer.ALPHA).clip(1e-3, 1e3)).to_numpy() / 2
    return pairs.assign(combined=peer["P.VALUE"].to_numpy(), peer_slope=peer_slopes)


def print_agreement(name: str, table: pd.DataFrame) -> None:
    table = table[table.pval_nominal.notna() & (table.combined > 0)]
    columns = {"combined": "pval_nominal", "total": "pval_total", "allelic": "pval_allelic"}
    correlations = [
        f"{np.log(table[theirs]).corr(np.log(table[ours])):.2f}" if theirs in table else ""
        for theirs, ours in columns.items()
    ]
    print_row(name, f"{len(table):,}", *correlations, f"{table.slope.corr(table.peer_slope, 'spearman'):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--trecase", type=Path, help="pipeline_1KGP/v1_vs_v2/discrepant of Sun-lab/asSeq_pipelines"
    )
    parser.add_argument("--wasp", type=Path, help="examples/example_data/H3K27ac of bmvdgeijn/WASP")
    args = parser.parse_args()
    print_row("Example", "Pairs", "Combined", "Totals", "Alleles", "Slopes, by rank")
    if args.trecase:
        table = compare_with_trecase(args.trecase)
        print_agreement("TReCASE", table)
        for gene, pairs in table.groupby("gene"):
            print_agreement(f"TReCASE, {gene}", pairs)
    if args.wasp:
        print_agreement("WASP", compare_with_wasp(args.wasp))


if __name__ == "__main__":
    main()
