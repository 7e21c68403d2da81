"""The coverage and size of credible sets, and the errors of colocalisation, in real counts with real LD.

Each gene is a copy of a real one, with 1 to 3 causal variants that are planted by thinning. Its window is a run of
common variants of the panel, in a random sample of the panel's people. The cohort is that of eqtl_groups.py.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from eqtl_groups import SCREEN_DEFAULTS, RealCohort
from susie_peer import compute_pseudobulk, run_susier
from timing import print_row

import jaxgen
from jaxgen.sim import thin_counts
from jaxgen.sim.counts import BASELINE_RETENTION

WIDTH = 1000
GENE_SPACING = 3_000_000
REFERENCE_DONORS = 500
# Each scenario's screen, its options, and the range of the sizes of its effects.
SCENARIOS = {
    "persistent": ("association", {}, (0.15, 0.4)),
    "in monocytes, by lineage": ("association", {"by": "lineage"}, (0.3, 0.7)),
    "in monocytes, interaction": ("interaction", {"context": "cell_type"}, (0.4, 0.9)),
    "pure interaction": ("interaction", {"context": "cell_type"}, (0.5, 1.0)),
    "in cases, interaction": ("interaction", {"context": "disease,lineage"}, (0.3, 0.7)),
    "null, association": ("association", {}, (0, 0)),
    "null, interaction": ("interaction", {"context": "cell_type"}, (0, 0)),
}


@dataclass
class Loci:
    """Genes by variants: the `ids`, and the dosages of the whole `panel` and of the cohort's `windows`."""

    ids: np.ndarray
    panel: np.ndarray
    windows: np.ndarray
    causal: list[np.ndarray]

    def to_frame(self, dosages: np.ndarray, donors: object = None) -> pd.DataFrame:
        return pd.DataFrame(dosages.reshape(self.ids.size, -1).T, donors, self.ids.ravel())


def draw_loci(
    cohort: RealCohort, genotypes: jaxgen.io.Genotypes, dosages: np.ndarray, gene_count: int
) -> Loci:
    rng = cohort.rng
    variants = genotypes.variants
    is_sequence = (variants.ref + variants.alt).str.fullmatch("[ACGT]+").to_numpy(bool)
    common = np.flatnonzero((np.abs(dosages.mean(1) - 1) < 0.86) & is_sequence)
    starts = rng.integers(len(common) - WIDTH, size=gene_count)
    rows = common[starts[:, None] + np.arange(WIDTH)]
    alleles = (variants.ref + ":" + variants.alt).to_numpy()
    ids = [
        [f"1:{GENE_SPACING * (g + 1) + 100 * i}:{alleles[x]}" for i, x in enumerate(r)]
        for g, r in enumerate(rows)
    ]
    panel = np.array([dosages[x][:, rng.permutation(dosages.shape[1])] for x in rows])
    causal = [rng.choice(WIDTH, rng.integers(1, 4), replace=False) for _ in starts]
    return Loci(np.array(ids), panel, panel[:, :, : len(cohort.donor_ids)], causal)


def plant_effects(cohort: RealCohort, loci: Loci, scenario: str) -> AnnData:
    rng = cohort.rng
    counts = cohort.counts[:, np.arange(len(loci.ids)) % cohort.counts.shape[1]]
    is_monocyte = (cohort.obs.lineage == cohort.obs.lineage.cat.categories[1]).to_numpy()
    is_case = np.arange(len(cohort.donor_ids))[cohort.donors] % 2 == 0
    for gene, entries in enumerate(map(slice, counts.indptr[:-1], counts.indptr[1:])):
        cells = counts.indices[entries]
        causal = loci.windows[gene, loci.causal[gene]]
        sizes = rng.uniform(*SCENARIOS[scenario][2], len(causal)) * rng.choice([-1, 1], len(causal))
        patterns = {
            "in monocytes": is_monocyte[cells],
            "in cases": is_case[cells],
            "pure interaction": is_monocyte[cells]
            - np.average(is_monocyte[cells], weights=counts.data[entries]),
        }
        effects = (sizes @ (causal - causal.mean(1, keepdims=True)))[cohort.donors[cells]]
        effects *= patterns.get(scenario.split(",")[0], 1)
        # Thinning cannot raise a count, so the largest effect must not exceed its headroom.
        effects -= max(effects.max() + np.log(BASELINE_RETENTION), 0)
        counts.data[entries] = thin_counts(counts.data[entries], effects, rng)
    counts.eliminate_zeros()
    return AnnData(counts, cohort.obs.assign(disease=np.where(is_case, "case", "control")))


def map_loci(
    cohort: RealCohort, loci: Loci, adata: AnnData, command: str, options: dict[str, str], directory: Path
) -> jaxgen.eqtl.FineMapping:
    """Screen and fine-map every gene. The run is in `directory`/finemap."""
    tss = GENE_SPACING * (1 + np.arange(adata.n_vars))
    inputs = {
        "adata": adata,
        "genotypes": loci.to_frame(loci.windows, cohort.donor_ids),
        "annotation": pd.DataFrame({"gene_id": adata.var_names, "chrom": 1, "tss": tss}),
    }
    output = {"force": True, "quiet": True}
    screen = getattr(jaxgen.eqtl, command)
    screen(
        **inputs, donor="donor", genes=["0"], **SCREEN_DEFAULTS | options, out=directory / "screen", **output
    )
    return jaxgen.eqtl.finemap(
        directory / "screen", genes=[*adata.var_names], inputs=inputs, out=directory / "finemap", **output
    )


def describe_sets(members: pd.DataFrame, loci: Loci) -> pd.DataFrame:
    """Return the gene, size and first causal variant of each set, from a row for each of its `members`."""
    is_causal = [x in loci.causal[gene] for gene, x in zip(members.gene, members.variant, strict=True)]
    by_set = members.assign(causal=members.variant.where(is_causal)).groupby(["gene", "credible_set"])
    return by_set.causal.agg(size="size", causal="min").reset_index()


def compare_sets(
    cohort: RealCohort, loci: Loci, adata: AnnData, scenario: str, members: pd.DataFrame, rscript: Path | None
) -> list[object]:
    """Return the cells of one row of the table of credible sets."""
    is_used = np.ones(adata.n_obs, bool)
    if "group" in members:
        monocytes = cohort.obs.lineage.cat.categories[1]
        members = members[members.group == monocytes]
        is_used = (cohort.obs.lineage == monocytes).to_numpy()
    variants = members.pos % GENE_SPACING // 100
    sets = describe_sets(members.assign(gene=members.phenotype_id.astype(int), variant=variants), loci)
    row = [scenario, f"{sets.gene.nunique() / adata.n_vars:.3f}", len(sets)]
    if scenario.startswith("null"):
        return row
    row += [f"{sets.causal.notna().mean():.3f}", sets["size"].median()]
    if rscript is not None and SCENARIOS[scenario][0] == "association":
        traits = compute_pseudobulk(adata.X.multiply(is_used[:, None]).tocsr(), cohort.donors, 1.0 * is_used)
        peer = describe_sets(run_susier(rscript, traits, loci.windows)[1], loci)
        both = sets.dropna().merge(peer.dropna(), on=["gene", "causal"])
        sizes = f"{both.size_x.mean():.1f}, {both.size_y.mean():.1f}"
        row += [len(peer), f"{peer.causal.notna().mean():.3f}", peer["size"].median(), sizes]
    return row


def simulate_gwas(loci: Loci, rng: np.random.Generator) -> pd.DataFrame:
    """Give even genes a causal variant of theirs, and odd ones another. Half of the windows have a second one."""
    tables = []
    for gene, ids in enumerate(loci.ids):
        others = rng.permutation(np.setdiff1d(np.arange(WIDTH), loci.causal[gene]))
        causal = [others[0] if gene % 2 else loci.causal[gene][0], others[1]][: 1 + gene // 2 % 2]
        z = rng.uniform(6, 12, len(causal)) * rng.choice([-1, 1], len(causal))
        genotypes = pd.DataFrame(loci.panel[gene].T, columns=ids)
        tables.append(jaxgen.eqtl.simulate_gwas(genotypes, dict(zip(ids[causal], z, strict=True)), seed=gene))
    return pd.concat(tables)


def count_calls(run: Path, gwas: pd.DataFrame, reference: pd.DataFrame | None) -> list[object]:
    """Return the genes with pp_h4 > 0.8 that share a causal variant, those that do not, and the LD outliers."""
    result = jaxgen.eqtl.coloc(run, gwas, ld_reference=reference, quiet=True)
    genes = result.coloc.phenotype_id[result.coloc.pp_h4 > 0.8].astype(int).unique()
    return [
        (genes % 2 == 0).sum(),
        (genes % 2).sum(),
        f"{(result.coloc.status != 'ok').mean():.2f}",
        len(result.ld_outliers),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("panel", type=Path, help="genotypes with real LD, of at least 1,500 people")
    parser.add_argument("--rscript", type=Path, help="an Rscript that can load susieR")
    parser.add_argument("--genes", type=int, default=200)
    parser.add_argument("--scenarios", nargs="*", default=[*SCENARIOS])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cohort = RealCohort(args.cohort, args.seed)
    genotypes = jaxgen.io.read_genotypes(args.panel)
    dosages = np.nan_to_num(genotypes.read(np.arange(len(genotypes.variants)))).astype(np.int8)
    peer_names = [f"susieR: {x}" for x in ("sets", "coverage", "median size")]
    print_row(
        "Effect",
        "Genes with a set",
        "Sets",
        "Coverage",
        "Median size",
        *peer_names,
        "Mean sizes where both cover",
    )
    coloc_rows = []
    for scenario in args.scenarios:
        loci = draw_loci(cohort, genotypes, dosages, args.genes)
        adata = plant_effects(cohort, loci, scenario)
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            result = map_loci(cohort, loci, adata, *SCENARIOS[scenario][:2], directory)
            print_row(*compare_sets(cohort, loci, adata, scenario, result.credible_sets, args.rscript))
            if scenario not in ("persistent", "pure interaction"):
                continue
            gwas = simulate_gwas(loci, cohort.rng)
            reference = loci.to_frame(loci.panel[:, :, -REFERENCE_DONORS:])
            coloc_rows += [[scenario, "none", *count_calls(directory / "finemap", gwas, None)]]
            coloc_rows += [[scenario, REFERENCE_DONORS, *count_calls(directory / "finemap", gwas, reference)]]
            if scenario == "pure interaction":
                map_loci(cohort, loci, adata, "association", {}, directory)
                coloc_rows += [["the same, pooled", "none", *count_calls(directory / "finemap", gwas, None)]]
    print_row("Effect", "LD reference", "Calls: shared", "distinct", "Rows with a status", "LD outliers")
    for row in coloc_rows:
        print_row(*row)


if __name__ == "__main__":
    main()
