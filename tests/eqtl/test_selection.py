"""Which genes and variants are tested, and the statuses of those that are not."""

import anndata
import numpy as np
import pandas as pd
import pytest

from jaxgen import InputError

DEFAULTS = {"size_factor": None, "as_given": False}


@pytest.fixture(scope="module")
def complete(run):
    return run(**DEFAULTS)


def write_vcf(path, genotypes, filters=None):
    lines = [
        "##fileformat=VCFv4.2",
        "##contig=<ID=1>",
        '##FILTER=<ID=LowQual,Description="Low quality">',
        '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">',
        "\t".join(
            ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *genotypes.index]
        ),
    ]
    for index, (name, dosages) in enumerate(genotypes.items()):
        fields = [
            *name.split(":")[:2],
            f"{name};rs{index}",
            "A",
            "G",
            ".",
            (filters or {}).get(index, "PASS"),
        ]
        lines.append("\t".join([*fields, ".", "DS", *dosages.astype(str)]))
    path.write_text("\n".join(lines) + "\n")
    return path


def test_listed_genes_get_the_results_of_a_complete_run(run, complete, tmp_path):
    (tmp_path / "genes.txt").write_text("gene\r\ngene41\r\nabsent\r\ngene7\r\n")
    expected = complete.pairs.set_index("phenotype_id").loc[["gene41", "gene7"]].reset_index()
    for genes in tmp_path / "genes.txt", "gene41, absent,gene7", ["gene41", "absent", "gene7", "gene7"]:
        result = run(genes=genes, **DEFAULTS)
        assert result.genes.status.tolist() == ["ok", "unknown_gene", "ok"]
        pd.testing.assert_frame_equal(result.pairs, expected)
    with pytest.raises(InputError, match=r"`genes`: no listed .*'absent'"):
        run(genes="absent")


def test_pairs_keep_the_order_of_the_genes_whatever_their_folds(cohort, run, complete, tmp_path):
    order = np.random.default_rng(0).permutation(cohort.adata.n_vars)
    run(adata=cohort.adata[:, order].copy(), out=tmp_path, **DEFAULTS)
    pairs = pd.read_parquet(tmp_path / "pairs.parquet")
    expected = complete.pairs.set_index("phenotype_id").loc[cohort.adata.var_names[order]]
    assert pairs.variant_id.tolist() == expected.variant_id.tolist()
    np.testing.assert_allclose(pairs.mlog10p, expected.mlog10p, 1e-5, 1e-7)


def test_a_gene_in_few_donors_has_low_expression(cohort, run):
    counts = cohort.adata.X.toarray()
    counts[:, :2] = np.arange(720)[:, None] % 24 == 0
    counts[48:, 0] = counts[72:, 1] = 0
    adata = anndata.AnnData(counts, cohort.adata.obs, cohort.adata.var, obsm=cohort.adata.obsm)
    assert (run(adata=adata).genes.status[:2] == "low_expression").tolist() == [True, False]
    assert "low_expression" not in run(adata=adata, min_detected=0).genes.status.tolist()


def test_a_gene_without_a_strand_has_a_window_around_its_span(cohort, run):
    annotation = cohort.annotation.assign(start=cohort.annotation.tss, end=cohort.annotation.tss + 800_000)
    pairs = run(annotation=annotation.drop(columns="tss"), window=100_000).pairs
    assert pairs.start_distance[pairs.phenotype_id == "gene0"].tolist() == [0, 450_000]


def test_low_quality_variants_get_a_status(cohort, run, tmp_path):
    genotypes = cohort.genotypes.astype(float)
    genotypes.iloc[:, 1] = 0.3 + np.arange(30) % 2 / 1000
    genotypes.iloc[:, 2] = np.repeat([0.25, 0.75, 1.75], [20, 7, 3])
    path = write_vcf(tmp_path / "imputed.vcf", genotypes, {0: "LowQual"})
    pairs = pd.DataFrame({"phenotype_id": "gene0", "variant_id": ["rs0", "rs1", "rs2", "rs3"]})
    result = run(genotypes=path, pairs=pairs).pairs
    assert result.status.tolist() == ["failed_filter", "low_dosage_variance", "ok", "ok"]
    assert result.ma_count[2] == int(7 * 0.75 + 3 * 1.75)


def test_split_genotypes_give_the_tables_of_one_file(cli, cohort, complete):
    cohort.adata.write_h5ad("counts.h5ad")
    cohort.annotation.to_csv("genes.csv", index=False)
    for part in range(3):
        cohort.genotypes.iloc[::-1, 80 * part : 80 * (part + 1)].to_csv(f"part{part}.csv")
    cli(
        "eqtl interaction counts.h5ad --donor donor --context X_context --annotation genes.csv --out run "
        "--genotypes part2.csv --genotypes part[01].csv"
    )
    np.testing.assert_allclose(pd.read_csv("run/genes.tsv", sep="\t").qval, complete.genes.qval, 1e-4)


def test_counts_in_raw_are_used_when_x_is_normalised(cohort, run, complete):
    adata = cohort.adata.copy()
    adata.raw = adata
    adata = adata[:, :20].copy()
    adata.X = np.log1p(adata.X.toarray())
    pd.testing.assert_frame_equal(run(adata=adata, **DEFAULTS).genes, complete.genes)


def test_a_list_of_relatives_outside_the_study_leaves_all_donors_unrelated(run, complete, tmp_path):
    (tmp_path / "other.kin0").write_text("#IID1\tIID2\tKINSHIP\nx\ty\t0.25\n")
    pd.testing.assert_frame_equal(run(kinship=tmp_path / "other.kin0", **DEFAULTS).genes, complete.genes)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ("joined", "1 of the context's 3"),
        ("none", "needs a"),
    ],
)
def test_a_context_that_cannot_be_tested_is_refused(cohort, run, context, message):
    adata = cohort.adata.copy()
    adata.obs["disease"] = adata.obs.donor.cat.codes % 2 == 0
    adata.obs["cell_type"] = adata.obs.x > 0
    adata.obs["joined"] = adata.obs.disease.astype(str) + adata.obs.cell_type.astype(str)
    with pytest.raises(InputError, match=message):
        run(adata=adata, context=context)
