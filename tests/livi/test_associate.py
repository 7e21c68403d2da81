import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import jaxgen
from jaxgen import InputError
from jaxgen.livi import DonorEffects, associate, load
from jaxgen.stats.multiple import compute_fdr_steps

EFFECTS = ["interaction", "persistent"]


@pytest.fixture(scope="module")
def result(cohort, model):
    return associate(model, cohort.genotypes)


@pytest.mark.parametrize("effect", EFFECTS)
def test_planted_effects_are_found(cohort, result, effect):
    assert (result.variants[f"pval_{effect}"][cohort.truth.effect == effect] < 0.01).all()


@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("level", [0.05, 0.01])
def test_null_variants_are_calibrated(cohort, result, effect, level):
    pairs = result.pairs[result.pairs.effect == effect]
    is_null = pairs.variant_id.isin(cohort.truth.variant_id[cohort.truth.effect == "none"])
    assert 0.7 < (pairs.pval_nominal[is_null] < level).mean() / level < 1.3


def test_q_values_are_benjamini_hochberg_within_each_effect(result):
    for _, pairs in result.pairs.groupby("effect"):
        np.testing.assert_allclose(pairs.qval, stats.false_discovery_control(pairs.pval_nominal))


def test_q_values_by_chunks_handle_ties():
    p_values = np.sort(np.random.default_rng(0).beta(0.3, 1, 500).round(3))
    edges, values = compute_fdr_steps(p_values, 37)
    np.testing.assert_allclose(values[edges.searchsorted(p_values)], stats.false_discovery_control(p_values))


def test_variant_p_values_are_bonferroni_adjusted(result):
    for effect, pairs in result.pairs.groupby("effect"):
        minimum = pairs.pval_nominal.to_numpy().reshape(-1, 6).min(1)
        np.testing.assert_allclose(result.variants[f"pval_{effect}"], np.minimum(6 * minimum, 1))


def test_max_p_filters_only_the_pairs(cohort, model, result):
    filtered = associate(model, cohort.genotypes.iloc[::-1], max_p=1e-3)
    expected = result.pairs.query("pval_nominal <= 1e-3").reset_index(drop=True)
    pd.testing.assert_frame_equal(filtered.pairs, expected)
    pd.testing.assert_frame_equal(filtered.hits, result.hits)


def test_annotate_stores_the_hits(cohort, result):
    adata = cohort.adata[:5].copy()
    jaxgen.annotate(adata, result)
    assert adata.uns["associate"].variant_id.tolist() == result.hits.variant_id.tolist()


def test_merged_shards_equal_one_run(cohort, model, result, tmp_path):
    for number in 1, 2:
        with jaxgen.engine.shard(number, 2):
            associate(model, cohort.genotypes, out=tmp_path / str(number))
    with jaxgen.engine.merging(tmp_path.iterdir()):
        merged = associate(model, cohort.genotypes)
    pd.testing.assert_frame_equal(merged.pairs, result.pairs)


def test_merged_shards_of_split_genotypes_have_every_status(cohort, model, cli):
    model.save("run")
    donors = model.persistent.index
    dosages = cohort.genotypes.loc[donors, "variant2"].to_numpy(float)
    records = {
        "ok": ("G", "PASS", dosages),
        "failed_filter": ("G", "LowQual", dosages),
        "placeholder_allele": ("*", "PASS", dosages),
        "monomorphic": ("G", "PASS", np.ones(80)),
        "low_maf": ("G", "PASS", np.eye(80)[0]),
        "low_dosage_variance": ("G", "PASS", 0.9 + dosages / 100),
    }
    header = '##fileformat=VCFv4.2\n##FORMAT=<ID=DS,Number=A,Type=Float,Description="">\n'
    header += "\t".join(["#CHROM", *["POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"], *donors])
    for chrom, (name, (alt, filter_value, values)) in enumerate(records.items(), 1):
        fields = [chrom, 500, name, "A", alt, ".", filter_value, ".", "DS", *values]
        Path(f"chr{chrom}.vcf").write_text(header + "\n" + "\t".join(map(str, fields)) + "\n")
    repeated = " ".join(f"--genotypes chr{chrom}.vcf" for chrom in range(1, 7))
    expected = associate(model, pd.DataFrame({"ok": dosages}, donors)).pairs
    for name, genotypes in {"list": repeated, "glob": "--genotypes chr*.vcf"}.items():
        for index in 1, 2:
            cli(f"livi associate run {genotypes} --shard {index}/2 --out {name}{index}")
        cli(f"merge {name}1 {name}2 --out {name}")
        variants = pd.read_parquet(f"{name}/variants.parquet")
        assert variants.columns[-1] == "status"
        assert variants.status.tolist() == variants.variant_id.tolist() == [*records]
        np.testing.assert_allclose(pd.read_parquet(f"{name}/pairs.parquet").qval.dropna(), expected.qval)


@pytest.mark.parametrize("structure", ["ancestry", "sibships"])
def test_population_structure_gives_no_false_hits_by_default(model, structure):
    """The embeddings differ between two populations, or between families of four, and no variant acts on them."""
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.2, 0.8, 3000)
    if structure == "ancestry":
        groups = np.arange(80) // 40
        dosages = rng.binomial(2, rng.beta(9 * frequencies, 9 * (1 - frequencies), (2, 3000))[groups])
    else:
        groups = np.arange(80) // 4
        parents = rng.binomial(2, frequencies, (2, 20, 3000))
        dosages = rng.binomial(1, parents[:, groups] / 2).sum(0)
    genetic = stats.zscore(dosages[:, dosages.std(0) > 0])
    polygenic = genetic @ rng.normal(size=(genetic.shape[1], 24)) / np.sqrt(genetic.shape[1])
    shifts = 2.0 * groups[:, None] if structure == "ancestry" else 0
    effects = np.split(polygenic + shifts + 0.3 * rng.normal(size=(80, 24)), 4, axis=1)
    structured = replace(model, effects=DonorEffects(*effects))
    genotypes = pd.DataFrame(dosages, model.persistent.index)

    default = associate(structured, genotypes)
    assert len(default.hits) <= 2  # at q < 0.05, each effect has a false hit in 5% of cohorts
    assert 0.7 < (default.pairs.pval_nominal.dropna() < 0.01).mean() / 0.01 < 1.3
    unadjusted = associate(structured, genotypes, kinship="none", genotype_pcs="0")
    assert (unadjusted.pairs.pval_nominal.dropna() < 0.01).mean() / 0.01 > 2


def test_the_mixed_model_is_generalised_least_squares(cohort, model):
    rng = np.random.default_rng(0)
    donors = model.persistent.index
    kinship = pd.DataFrame(0.5 * np.eye(80) + 0.5 * np.kron(np.eye(20), np.ones((4, 4))), donors, donors)
    y = np.linalg.cholesky(kinship + 0.3 * np.eye(80)) @ rng.normal(size=80)
    effects = model.effects._replace(interaction=np.column_stack([y, model.effects.interaction[:, 1:]]))
    genotypes = cohort.genotypes.loc[donors].iloc[:, :3].astype(float).assign(variant1=1.0)
    genotypes.iloc[0, 0] = np.nan
    options = {"kinship": kinship, "covariates": "sex", "ranks": False}
    pairs = associate(replace(model, effects=effects), genotypes, **options).pairs
    design = np.column_stack(
        [np.ones(80), model.donors.sex == "m", genotypes.variant0.fillna(genotypes.variant0.mean())]
    )

    def compute_reml_deviance(log_ratio):
        null = sm.GLS(y, design[:, :2], np.eye(80) + np.exp(log_ratio) * kinship.to_numpy()).fit()
        return (
            78 * np.log(null.ssr)
            + np.linalg.slogdet(null.model.sigma)[1]
            - np.linalg.slogdet(null.normalized_cov_params)[1]
        )

    ratio = np.exp(optimize.minimize_scalar(compute_reml_deviance, bounds=(-10, 14)).x)
    expected = sm.GLS(y, design, np.eye(80) + ratio * kinship.to_numpy()).fit()
    np.testing.assert_allclose(
        pairs.loc[0, ["slope", "slope_se", "pval_nominal"]].astype(float),
        [expected.params[2], expected.bse[2], expected.pvalues[2]],
        1e-3,
    )
    assert pairs.status.tolist() == ["ok"] * 12 + ["monomorphic"] * 12 + ["ok"] * 12
    assert (pairs.qval.isna() == (pairs.status != "ok")).all()


def test_the_cis_window_of_a_gene_without_a_strand_spans_the_gene(cohort, model):
    names = [f"chr1:{position}:A:G" for position in (899, 900, 5100, 5101)]
    genotypes = cohort.genotypes.iloc[:, [2] * 4].set_axis(names, axis=1)
    factor = associate(model, genotypes).variants.factor_persistent[0]
    fractions = model.information_fractions[factor].nlargest(2)
    annotation = pd.DataFrame({"gene_id": fractions.index, "chrom": "1", "start": [1000, 5000], "end": 5000})
    hits = associate(model, genotypes, annotation=annotation, window=100).hits
    hits = hits[(hits.factor == factor) & (hits.effect == "persistent")].set_index("variant_id").loc[names]
    np.testing.assert_allclose(hits.cis_share, [0, fractions.max(), fractions.sum(), 0], 1e-6)
    assert hits.cis_gene.dropna().tolist() == [fractions.idxmax()] * 2


def test_a_hit_near_the_top_gene_of_its_factor_is_flagged_as_cis(cohort, model, cli):
    model.save("run")
    genotypes = cohort.genotypes.iloc[:, 2:4].set_axis(["chr1:500:A:G", "chr2:500:A:G"], axis=1)
    genotypes.to_csv("genotypes.csv")
    factor = associate(model, genotypes).variants.factor_persistent[0]
    gene = model.information_fractions[factor].idxmax()
    Path("genes.csv").write_text(f"gene_id,chrom,tss\n{gene},1,900\ngene1,2,9000000\n")
    output = cli("livi associate run --genotypes genotypes.csv --annotation genes.csv --out tests")
    hits = pd.read_csv("tests/hits.tsv", sep="\t").drop_duplicates("variant_id").sort_values("variant_id")
    assert hits.cis.tolist() == [True, False]
    assert hits.cis_gene.iloc[0] == gene
    assert len(pd.read_parquet("tests/pairs.parquet")) == 24
    assert "2 of 2 tested variants" in output
    assert "Possible cis-eQTL gene" in Path("tests/report.html").read_text()


def test_traits_are_tested_in_place_of_variants(cohort, model):
    status = np.where(cohort.genotypes.variant2 > 0, "case", "control")
    traits = pd.DataFrame({"status": status, "constant": 1.0}, cohort.genotypes.index).iloc[2:]
    variants = associate(model, traits=traits).variants.set_index("variant_id")
    assert variants.pval_persistent["status=control"] < 0.01
    assert variants.status["constant"] == "monomorphic"


def test_missing_predictors_are_refused(fit_directory, cli):
    assert "one of --genotypes and --traits" in cli("livi associate --out tests", fit_directory, status=2)


def test_genotypes_of_other_donors_are_refused(cohort, model):
    with pytest.raises(InputError, match="none of"):
        associate(model, cohort.genotypes.iloc[:, :2].rename(index=str.upper))


def test_obs_columns_are_never_saved(fit_directory):
    assert not list(fit_directory.rglob("*.parquet"))


def test_obs_columns_are_read_from_the_inputs_of_the_fit(cohort, model, tmp_path):
    model.save(tmp_path)
    expected = associate(tmp_path, traits=cohort.adata.obs[["sex"]]).pairs
    pd.testing.assert_frame_equal(associate(tmp_path, traits="sex").pairs, expected)


def test_relative_inputs_are_verified_in_the_working_directory_of_the_fit(fit_directory, model, cli):
    source = fit_directory / "counts.h5ad"
    model.save("run")
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["arguments"]["counts"] = source.name
    manifest["input_arguments"] = {"counts": [source.name]}
    manifest["inputs"] = {source.name: manifest["inputs"][str(source)]}
    Path("run/run.json").write_text(json.dumps(manifest | {"working_directory": "data"}))
    command = "livi associate run --traits sex --out tests"
    assert "is missing" in cli(command, status=2)
    Path("data").mkdir()
    shutil.copy(source, "data")
    assert load("run").donors.sex.equals(model.donors.sex)
    Path("data", source.name).write_text("changed")
    assert "SHA-256 differs" in cli(command, status=2)


def test_obs_columns_are_read_from_the_donors_file_of_release_0_3(model, tmp_path):
    model.save(tmp_path)
    model.donors.rename(columns={"sex": "stored"}).to_parquet(tmp_path / "donors.parquet")
    manifest = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(
        json.dumps(manifest | {"files": [*manifest["files"], "donors.parquet"]})
    )
    assert associate(tmp_path, traits="stored").variants.variant_id.tolist() == ["stored=m"]


def test_obs_columns_of_a_fit_in_memory_need_a_table_after_loading(model, tmp_path):
    replace(model, run={"command": "livi fit", "arguments": {"adata": "AnnData of shape (1, 1)"}}).save(
        tmp_path
    )
    with pytest.raises(InputError, match="names no counts file"):
        associate(tmp_path, traits="sex")


@pytest.mark.parametrize("effect", EFFECTS)
def test_the_table_of_a_model_gives_the_results_of_the_model(cohort, model, result, effect):
    actual = associate(getattr(model, effect), cohort.genotypes)
    expected = result.pairs[result.pairs.effect == effect].assign(effect="embedding").reset_index(drop=True)
    pd.testing.assert_frame_equal(actual.pairs, expected, check_dtype=False, rtol=1e-6)
    np.testing.assert_allclose(actual.variants.qval_embedding, result.variants[f"qval_{effect}"], 1e-6)


def test_a_table_file_is_tested_by_ordinary_least_squares(cohort, cli):
    rng = np.random.default_rng(0)
    genotypes = cohort.genotypes.iloc[:, :3].rename_axis("donor")
    table = pd.DataFrame(rng.normal(size=(80, 3)), genotypes.index, ["first", "second", "age"])
    table["second"] += genotypes.variant1
    table.loc["donor7", "first"] = np.nan
    genotypes.to_csv("genotypes.csv")
    table[["first", "second"]].iloc[::-1].to_csv("embeddings.csv")
    table[["age"]].to_csv("covariates.csv")

    cli(
        "livi associate embeddings.csv --genotypes genotypes.csv --covariates covariates.csv --no-ranks --out run"
    )

    data = table.join(genotypes).dropna()
    pairs = pd.read_parquet("run/pairs.parquet")
    assert len(pairs) == 6
    for pair in pairs.itertuples():
        expected = sm.OLS(data[pair.factor], sm.add_constant(data[["age", pair.variant_id]])).fit()
        np.testing.assert_allclose(
            [pair.slope, pair.slope_se, pair.pval_nominal],
            [expected.params.iloc[2], expected.bse.iloc[2], expected.pvalues.iloc[2]],
            1e-5,
        )
    report = Path("run/report.html").read_text()
    assert "Lead variant" in report
    assert "Top genes" not in report


@pytest.mark.parametrize(
    ("change_table", "options", "message"),
    [
        (lambda table: table.assign(factor1="text"), {}, "not numeric: 'factor1'"),
        (lambda table: table.assign(factor2=np.inf), {}, "infinite values in 'factor2'"),
        (lambda table: table.iloc[[0, *range(80)]], {}, "donors of the embeddings"),
        (lambda table: table.iloc[:, [0, 0]], {}, "columns of the embeddings"),
        (lambda table: table[[]], {}, "has 0 columns"),
        (lambda table: table.to_numpy(), {}, "not a ndarray"),
        (lambda table: table, {"covariates": "sex"}, "has no obs columns"),
        (lambda table: table, {"annotation": pd.DataFrame()}, "needs the loadings"),
    ],
)
def test_invalid_tables_are_refused(cohort, model, change_table, options, message):
    with pytest.raises(InputError, match=message):
        associate(change_table(model.persistent), cohort.genotypes.iloc[:, :2], **options)
