"""Many donors: with different rates, without phase, and with genotypes."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxgen
from jaxgen import InputError
from jaxgen.allelic import groups, screen, simulate

OPTIMISED = True

MLOG10P_COLUMNS = ["mlog10p_het", "mlog10p_hom", "mlog10p_joint"]


def swap_donor_alleles(adata, is_swapped):
    """Return a copy with the alleles swapped where `is_swapped`, donors by features, is true."""
    total, allele1 = (sparse.csr_array(x).toarray() for x in (adata.X, adata.layers["allele1"]))
    allele1 = np.where(is_swapped[adata.obs.donor.cat.codes], total - allele1, allele1)
    return anndata.AnnData(total, adata.obs, adata.var, obsm=adata.obsm, layers={"allele1": allele1})


def compute_inflation(p_values, level):
    return (p_values < level).sum() / p_values.count() / level


def count_donor_reads(adata, **options):
    """Return the totals and the reads of allele 1, features by donors, after orienting."""
    table = groups(adata, "donor", donor="donor", likelihood="binomial", **options)
    table["allele1"] = (table.rate * table.n_reads).fillna(0).round()
    return [table.pivot(index="feature", columns="group", values=name) for name in ("n_reads", "allele1")]


@pytest.fixture(scope="module")
def confounded():
    """A study whose donors differ in both their rates and their states."""
    adata = simulate(cells=400, features=6000, coverage=0.5, affected=1, rho=1, donors=4, donor_variance=0.5)
    adata.obsm["X_state"] += 0.3 * np.eye(8)[adata.obs.donor.cat.codes]
    return adata


@pytest.mark.slow
def test_the_checks_are_null_where_het_has_power(confounded):
    table = screen(confounded, "X_state", donor="donor", tests="het", check=True)
    assert compute_inflation(table.p_het, 0.01) > 10
    assert 0.7 < compute_inflation(table.p_permuted, 0.05) < 1.3
    assert 0.7 < compute_inflation(table.p_total, 0.05) < 1.3


@pytest.mark.parametrize(("donor", "minimum", "maximum"), [("donor", 0.7, 1.3), ("none", 3, np.inf)])
@pytest.mark.slow
def test_het_is_calibrated_only_with_the_donors(confounded, donor, minimum, maximum):
    rows = confounded.obs.assign(row=range(400)).groupby("donor", observed=True).row
    state = confounded.obsm["X_state"][rows.transform(np.random.default_rng(0).permutation)]
    table = screen(confounded, state, donor=donor, tests="het")
    assert minimum < compute_inflation(table.p_het, 0.01) < maximum


@pytest.mark.slow
def test_the_check_of_totals_is_het_with_the_totals_as_the_state(adata):
    checked = screen(adata, "X_state", tests="het", check=True)
    assert checked.p_total[4] == pytest.approx(screen(adata, adata.X[:, 4], tests="het").p_het[4])


@pytest.fixture(scope="module")
def unphased_screens():
    """The unphased screens of a cohort before and after random swaps, and whether each feature is affected."""
    adata = simulate(
        cells=600, features=6000, dims=3, coverage=0.6, depth=4, donors=12, affected=0.1, variance=1
    )
    adata.obs["age"] = np.random.default_rng(0).normal(size=600)
    swapped = swap_donor_alleles(adata, np.random.default_rng(0).random((12, 6000)) < 0.5)
    tables = [screen(x, "X_state", unphased=True, donor="donor", covariates="age") for x in (adata, swapped)]
    return *tables, adata.var.affected.to_numpy()


@pytest.mark.slow
def test_unphased_tests_are_invariant_to_swaps(unphased_screens):
    before, after, _ = unphased_screens
    np.testing.assert_allclose(before[MLOG10P_COLUMNS], after[MLOG10P_COLUMNS], 1e-7, 1e-9)


@pytest.mark.parametrize("column", ["p_het", "p_hom", "p_joint"])
@pytest.mark.slow
def test_unphased_tests_control_the_type_1_error(unphased_screens, column):
    _, table, is_affected = unphased_screens
    assert 0.5 < compute_inflation(table[column][~is_affected], 0.05) < 1.3
    assert compute_inflation(table[column][~is_affected], 0.01) < 1.3


@pytest.mark.slow
def test_unphased_joint_has_power_after_swaps(unphased_screens):
    _, table, is_affected = unphased_screens
    assert (table.p_joint[is_affected] < 0.01).mean() > 0.4


@pytest.mark.slow
def test_one_unphased_donor_gives_the_phased_test(adata):
    adata.obs["constant"] = "a"
    expected, actual = (
        screen(adata, "X_state", donor="constant", tests="het,hom", base_rate=0.5, unphased=unphased)
        for unphased in (False, True)
    )
    np.testing.assert_allclose(actual[MLOG10P_COLUMNS[:2]], expected[MLOG10P_COLUMNS[:2]], 1e-6)


@pytest.mark.slow
def test_the_unphased_screen_excludes_doublets(adata):
    adata.obs["donor"] = ["doublet"] * 12 + ["unassigned"] * 8 + [*adata.obs.donor[20:]]
    table, expected = (
        screen(x, donor="donor", tests="hom", unphased=True) for x in (adata, adata[20:].copy())
    )
    np.testing.assert_allclose(table.p_hom, expected.p_hom)
    assert any("20 labelled 'doublet', 'unassigned'" in note for note in table.attrs["run"]["notes"])


@pytest.fixture
def oriented_table(adata, write_vcf):
    vcf = write_vcf([(5, "A G", "1|0 0|1 1|1"), (6, "A G", "0|0 1|1 .|."), (7, "A G", "0/1 0|1 0|0")])
    pairs = pd.DataFrame(
        {
            "phenotype_id": ["feature3", "feature1", "feature2", "feature2", "absent"],
            "variant_id": ["rs5", "rs6", "rs7", "rs9", "rs5"],
        }
    )
    return screen(adata, "X_state", donor="donor", genotypes=vcf, pairs=pairs, base_rate=0.5)


def test_every_pair_keeps_its_row(oriented_table):
    assert oriented_table[["feature", "status"]].to_numpy().tolist() == [
        ["feature3", "ok"],
        ["feature1", "no_heterozygote"],
        ["feature2|rs7", "ok"],
        ["feature2|rs9", "unknown_variant"],
        ["absent", "unknown_feature"],
    ]


def test_a_pair_uses_only_phased_heterozygotes(adata, oriented_table):
    assert oriented_table.n_reads[2] == adata.X[adata.obs.donor == "donor1", 2].sum()


def test_an_eqtl_variant_orients_its_heterozygous_donors(adata, oriented_table):
    oriented = swap_donor_alleles(adata, np.array([[False], [True], [False]]))
    for matrix in oriented.X, oriented.layers["allele1"]:
        matrix[adata.obs.donor == "donor2"] = 0
    expected = screen(oriented, "X_state", donor="donor", base_rate=0.5)
    np.testing.assert_allclose(oriented_table[MLOG10P_COLUMNS].iloc[0], expected[MLOG10P_COLUMNS].iloc[3])


@pytest.mark.parametrize("match_by", ["id", "position"])
def test_unusable_variants_get_a_status(adata, write_vcf, match_by):
    calls = "1|0 0|1 1|1"
    vcf = write_vcf([(5, "A G", calls), (6, "A G", calls), (7, "A *", calls)])
    text = vcf.read_text().replace("rs5", "rs1;rs5")
    vcf.write_text(text.replace("rs6\tA\tG\t.\t.", "rs6\tA\tG\t.\tLowQual"))
    adata = adata[:, :3].copy()
    pairs = pd.DataFrame({"phenotype_id": adata.var_names, "variant_id": ["rs1", "rs6", "rs7"]})
    if match_by == "position":
        adata.var = adata.var.assign(chrom="1", pos=[5, 6, 7])
        pairs = None
    table = screen(adata, donor="donor", genotypes=vcf, pairs=pairs, base_rate=0.5, tests="hom")
    assert table.status.tolist() == ["ok", "failed_filter", "placeholder_allele"]
    assert table.n_reads.tolist() == [adata.X[adata.obs.donor != "donor2", 0].sum(), 0, 0]


@pytest.mark.usefixtures("skip_reports")
@pytest.mark.parametrize("genotypes", ["part0.vcf --genotypes part1.vcf", "part*.vcf"])
def test_shards_with_split_genotypes_merge(adata, cli, write_vcf, genotypes):
    adata = adata[:, :3].copy()
    adata.var = adata.var.assign(chrom="1", pos=[5, 6, 7])
    jaxgen.io.write_counts(adata, "counts.h5ad")
    records = [(5, "A G", "1|0 0|1 1|1"), (6, "A G", "0|0 0|1 1|0"), (7, "A G", "0|1 0|0 0|0")]
    write_vcf(records[:1], "part0.vcf")
    write_vcf(records[1:], "part1.vcf")
    expected = screen(adata, donor="donor", genotypes=write_vcf(records), base_rate=0.5, tests="hom")
    command = f"allelic screen counts.h5ad --tests hom --base-rate 0.5 --genotypes {genotypes}"
    for number in 1, 2:
        cli(f"{command} --shard {number}/2 --out shard{number}")
    cli("merge shard1 shard2 --out merged")
    np.testing.assert_allclose(jaxgen.io.read_table("merged/features.tsv").q_hom, expected.q_hom, 1e-5)
    assert "part1.vcf" in json.loads(Path("merged/run.json").read_text())["inputs"]


@pytest.mark.parametrize("output_name", ["screen", "link"])
def test_a_python_call_never_overwrites_the_screen_that_it_reads(adata, tmp_path, output_name):
    screen(adata, tests="hom", out=tmp_path / "screen")
    target = tmp_path / "link/features.tsv"
    target.parent.mkdir()
    (tmp_path / "screen/features.tsv").rename(target)
    (tmp_path / "screen/features.tsv").symlink_to(target)
    expected = target.read_text()
    with pytest.raises(InputError, match="input"):
        jaxgen.allelic.rates(
            adata, "X_state", features=tmp_path / "screen", out=tmp_path / output_name, force=True
        )
    assert target.read_text() == expected


@pytest.fixture
def sites(adata, cli, write_vcf):
    """Counts at the variants a to d. The working directory has their genotypes, g.vcf, and peaks.bed."""
    adata = adata[:, :4].copy()
    adata.var = pd.DataFrame({"chrom": "1", "pos": [10, 20, 21, 30], "ref": "A", "alt": "G"}, [*"abcd"])
    Path("peaks.bed").write_text("chr1\t9\t20\tone\nchr1\t20\t30\nchr2\t0\t50\tnone\n")
    write_vcf(
        [
            (10, "A G", "1|0 0|1 1|1"),
            (20, "G A", "1|0 0/1 0|1"),
            (21, "A T", "1|0 1|0 1|0"),
            (30, "A G", "1|0 0|0 0|0"),
        ]
    )
    return adata


def sum_by_donor(adata, layer=None):
    return adata.to_df(layer).groupby(adata.obs.donor, observed=True).sum().T


def test_variants_are_summed_by_haplotype(sites):
    total = sum_by_donor(sites)
    alt = sum_by_donor(sites, "allele1")
    ref = total - alt
    region_total, region_allele1 = count_donor_reads(sites, genotypes="g.vcf", regions="peaks.bed")
    assert region_allele1.loc["one"].tolist() == [alt.donor0.a + ref.donor0.b, ref.donor1.a, alt.donor2.b]
    assert region_total.loc["chr1:20-30"].tolist() == [total.donor0.d, 0, 0]
    assert region_total.loc["none"].sum() == 0


def test_genotypes_select_the_heterozygous_donors(sites):
    _, allele1 = count_donor_reads(sites, genotypes="g.vcf")
    is_heterozygous = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [1, 0, 0]])
    assert allele1.equals(sum_by_donor(sites, "allele1").astype(float) * is_heterozygous)


def test_a_hybrid_sums_the_alt_alleles(sites):
    _, allele1 = count_donor_reads(sites, regions="peaks.bed", hybrid=True)
    assert allele1.loc["one"].tolist() == sum_by_donor(sites, "allele1")[:2].sum().tolist()


def test_regions_without_genotypes_are_refused(sites):
    with pytest.raises(InputError, match="needs their phase"):
        count_donor_reads(sites, regions="peaks.bed")


@pytest.mark.parametrize(
    ("records", "fields", "message"),
    [
        ([(10, "A G", "0/1 0/1 0/0")], "GT", "not phased"),
        (
            [(10, "A G", "0|1:10 0/0:. 0/0:."), (20, "A G", "0|1:20 0/0:. 0/0:.")],
            "GT:PS",
            "several phase sets",
        ),
    ],
)
def test_regions_without_a_chromosome_wide_phase_are_refused(sites, write_vcf, records, fields, message):
    with pytest.raises(InputError, match=message):
        count_donor_reads(sites, genotypes=write_vcf(records, fields=fields), regions="peaks.bed")


@pytest.mark.slow
def test_the_unphased_screen_detects_the_daesc_gene(cli, shared):
    path = shared / "data/daesc-cohort/example.tsv"
    cli("allelic screen --state x --donor subj --unphased --check --out screen", path)
    row = jaxgen.io.read_table("screen/features.tsv").iloc[0]
    assert (row.n_cells, row.n_reads) == (3792, pd.read_csv(path, sep="\t").n.sum())
    # The p-value is 6.4e-5. DAESC-Mix reports 3e-15, because it infers the phase and tests one shared slope,
    # whereas this test sums a squared score for each of the 53 donors.
    assert row.p_het < 1e-4
    assert row.p_permuted > 0.001


@pytest.mark.slow
def test_the_rates_of_the_daesc_gene_follow_the_observed_fractions(cli, shared):
    path = shared / "data/daesc-cohort/example.tsv"
    cli("allelic rates --state x --donor subj --out rates", path)
    table = pd.read_csv(path, sep="\t")
    assert np.corrcoef(anndata.read_h5ad("rates/rates.h5ad").X[:, 0], table.y / table.n)[0, 1] > 0.2
