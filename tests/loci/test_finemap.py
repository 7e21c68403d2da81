import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData

import jaxgen
from jaxgen.eqtl import finemap
from jaxgen.eqtl.colocalisation.columns import COLOC_COLUMNS, COLOC_STATUSES
from jaxgen.eqtl.columns import GENE_COLUMNS
from jaxgen.eqtl.fine_mapping import columns, scan
from jaxgen.errors import InputError


def read_result(run, name):
    return pd.read_table(run / f"{name}.tsv")


def test_each_persistent_effect_has_a_set_that_holds_it(study, mapped_run):
    sets = (
        read_result(mapped_run, "credible_sets").groupby(["phenotype_id", "credible_set"]).variant_id.agg(set)
    )
    for gene, indices in {"gene0": [30, 90], "gene1": [60], "gene2": [60]}.items():
        causal = {study.get_variant(gene, index) for index in indices}
        assert [len(members & causal) for members in sets[gene]] == [1] * len(causal)
        assert set().union(*sets[gene]) >= causal


def test_slopes_are_those_of_a_joint_poisson_regression(study, mapped_run):
    totals = study.adata.to_df().groupby(study.adata.obs.donor, observed=True).sum()
    for gene, signals in read_result(mapped_run, "signals").groupby("phenotype_id"):
        design = sm.add_constant(study.genotypes[signals.variant_id].to_numpy(float))
        expected = sm.GLM(totals[gene].to_numpy(), design, sm.families.Poisson()).fit(cov_type="HC1")
        assert (abs(signals.slope - expected.params[1:]) < expected.bse[1:]).all()
        np.testing.assert_allclose(signals.slope_se, expected.bse[1:], rtol=0.25)


def test_the_variants_agree_with_the_sets_and_the_genotypes(study, mapped_run):
    variants = pd.read_parquet(mapped_run / "variants.parquet").query("phenotype_id == 'gene0'")
    assert [*variants][: len(columns.VARIANT_COLUMNS) - 1] == [
        x for x in columns.VARIANT_COLUMNS if x != "group"
    ]
    assert variants.filter(like="log_bf_").notna().all().tolist() == [True] * 2 + [False] * 8
    leads = read_result(mapped_run, "signals").query("phenotype_id == 'gene0'").variant_id
    assert leads.tolist() == [variants.variant_id[variants[f"log_bf_{x}"].idxmax()] for x in (1, 2)]
    r_squared = study.genotypes[variants.variant_id].corr()[leads] ** 2
    np.testing.assert_allclose(variants.r**2, r_squared.max(axis=1), atol=1e-5)


def test_every_listed_gene_keeps_its_row_and_null_genes_get_no_set(association_run):
    result = finemap(association_run, genes="gene7,gene4,absent,gene1,gene5,gene6", quiet=True)
    assert result.loci.status.tolist() == ["constant", "ok", "unknown_gene", "ok", "ok", "ok"]
    assert result.loci.n_sets.tolist() == [0, 0, 0, 1, 0, 0]
    assert len(result.variants) == result.loci.num_var[result.loci.status == "ok"].sum()


def test_no_hit_gives_the_same_files_and_columns(association_run, mapped_run, cli):
    cli("eqtl finemap --fdr 1e-300 --out none", association_run)
    assert {x.name for x in Path("none").iterdir()} == {x.name for x in mapped_run.iterdir()}
    for name in "loci", "signals", "credible_sets":
        assert [*read_result(Path("none"), name)] == [*read_result(mapped_run, name)]
    assert [*pd.read_parquet("none/variants.parquet")] == [*pd.read_parquet(mapped_run / "variants.parquet")]
    cli("eqtl coloc none --gwas unread.tsv --out coloc")
    assert [*read_result(Path("coloc"), "coloc")] == [x for x in COLOC_COLUMNS if x != "group"]


def test_merged_shards_equal_the_run(association_run, mapped_run, cli):
    for shard in 1, 2:
        cli(f"eqtl finemap --shard {shard}/2 --out shard{shard}", association_run)
    cli("merge shard1 shard2 --out merged")
    assert Path("merged/signals.tsv").read_text() == (mapped_run / "signals.tsv").read_text()


def test_inputs_in_memory_are_passed_again(study, mapped_run):
    run = study.run_screen("association", "in-memory", adata=study.adata, genotypes=2 - study.genotypes)
    with pytest.raises(InputError, match=r"`adata` in memory.*`inputs`"):
        finemap(run, quiet=True)
    signals = finemap(
        run, inputs={"adata": study.adata, "genotypes": 2 - study.genotypes}, quiet=True
    ).signals
    expected = read_result(mapped_run, "signals")
    np.testing.assert_allclose(signals[["pip", "slope"]], expected[["pip", "slope"]] * [1, -1], atol=1e-3)


def test_gene_names_that_differ_in_case_are_no_error(association_run, mapped_run, tmp_path):
    run = shutil.copytree(association_run, tmp_path / "run")
    genes = read_result(run, "genes").assign(gene_name=["Pisd", "PISD"] * 4)
    genes.to_csv(run / "genes.tsv", sep="\t", index=False)
    assert finemap(run, quiet=True).loci.n_sets.tolist() == read_result(mapped_run, "loci").n_sets.tolist()


def test_invalid_runs_and_options_are_refused(study, association_run, mapped_run, cli):
    assert "a run of 'eqtl finemap'" in cli("eqtl finemap --out run", mapped_run, status=2)
    assert "--coverage is 95" in cli("eqtl finemap --coverage 95 --out run", association_run, status=2)
    assert "would overwrite" in cli("eqtl finemap --force --out", association_run, association_run, status=2)
    shutil.copytree(association_run, "trans")
    manifest = Path("trans/run.json")
    manifest.write_text(manifest.read_text().replace('"trans": false', '"trans": true'))
    assert "cis window" in cli("eqtl finemap trans --out run", status=2)


def test_interactions_are_mapped_and_a_persistent_effect_is_none(study, interaction_result):
    assert interaction_result.loci.n_sets.tolist() == [0, 1, 1, 0]
    for gene, members in interaction_result.credible_sets.groupby("phenotype_id").variant_id:
        assert study.get_variant(gene, 60) in {*members}


def test_an_interaction_has_its_planted_effect_in_each_cell_type(interaction_result):
    effects = interaction_result.contexts.set_index(["phenotype_id", "context"]).sort_index()
    np.testing.assert_allclose(effects.effect, [0, 0.8, -0.5, 0.5], atol=0.15)
    np.testing.assert_allclose(effects.context_slope, effects.effect - effects.effect_rest)
    assert (effects.effect_se < 0.07).all()
    page = jaxgen.report.eqtl_finemap(interaction_result)
    assert "&lt;T&gt; (-0." in page and "<T>" not in page


@pytest.mark.slow
def test_each_group_is_mapped(study, gwas):
    run = study.run_screen("association", "by-type", by="cell_type")
    result = finemap(run, out=study.directory / "groups", quiet=True)
    assert result.loci.set_index(["phenotype_id", "group"]).n_sets.tolist() == [2, 2, 1, 1, 0, 1, 1, 1]
    np.testing.assert_allclose(result.signals.query("phenotype_id == 'gene3'").slope, [-0.5, 0.5], atol=0.12)
    shared = jaxgen.eqtl.coloc(study.directory / "groups", gwas, quiet=True)
    assert shared.coloc.query("pp_h4 > 0.8").group.tolist() == ["<T>", "B"]
    assert "&lt;T&gt; (+0." in jaxgen.report.eqtl_coloc(shared)


@pytest.mark.slow
def test_an_effect_in_cases_is_mapped_and_a_persistent_one_is_none(study):
    adata = study.adata.copy()
    dosages = study.genotypes[study.get_variant("gene4", 60)][adata.obs.donor].to_numpy()
    means = np.exp(0.7 * (dosages - dosages.mean()) * (adata.obs.disease == "case"))
    adata.X[:, 4] = np.random.default_rng(0).poisson(means)
    run = study.run_screen("interaction", "disease", adata=adata, context="disease")
    result = finemap(run, genes="gene0,gene1,gene4", inputs={"adata": adata}, quiet=True)
    assert result.loci.n_sets.tolist() == [0, 0, 1]
    assert study.get_variant("gene4", 60) in {*result.credible_sets.variant_id}
    np.testing.assert_allclose(result.contexts.effect, [0.7, 0], atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("is_related", [False, True])
def test_bulk_values_give_susie_on_whitened_residuals(study, is_related):
    """With relatives, the whitening is at the variance ratio that the written LD matrix implies."""
    rng = np.random.default_rng(0)
    dosages = study.genotypes.iloc[:, :120].to_numpy(float)
    kinship = np.kron(np.eye(150), [[1, 0.5], [0.5, 1]]) if is_related else np.eye(300)
    covariate = dosages[:, 40] + rng.normal(size=300)
    values = 0.7 * dosages[:, 30] + covariate + rng.multivariate_normal(np.zeros(300), kinship)
    adata = AnnData(
        values[:, None], pd.DataFrame({"x": covariate}, study.genotypes.index), study.adata.var[:1]
    )
    inputs = {
        "adata": adata,
        "kinship": pd.DataFrame(kinship, *[adata.obs_names] * 2) if is_related else None,
    }
    run = study.run_screen(
        "association", f"bulk{is_related}", **inputs, donor=None, size_factor=None, covariates="x"
    )
    result = finemap(run, write_ld=True, inputs=inputs, quiet=True)
    variants = result.variants
    columns = np.column_stack([study.genotypes[variants.variant_id], values])

    def correlate_residuals(ratio):
        whitening = np.linalg.inv(np.linalg.cholesky((1 - ratio) * np.eye(300) + ratio * kinship))
        design = whitening @ sm.add_constant(covariate)
        residuals = whitening @ columns - design @ np.linalg.lstsq(design, whitening @ columns)[0]
        normalised = residuals / np.linalg.norm(residuals, axis=0)
        return normalised.T @ normalised

    ld = np.stack(variants.ld)
    expected = min(
        map(correlate_residuals, np.linspace(0, 1, 101)), key=lambda x: abs(x[:-1, :-1] - ld).max()
    )
    np.testing.assert_allclose(ld, expected[:-1, :-1], atol=2e-3)
    np.testing.assert_allclose(variants.z, expected[-1, :-1] * np.sqrt(298), atol=0.03)
    t = expected[-1, :-1] * np.sqrt(296 / (1 - expected[-1, :-1] ** 2))
    with jax.enable_x64(True):
        np.testing.assert_allclose(variants.pip, jaxgen.stats.fit_susie_summary(t, ld, 298).pip, atol=0.01)


@pytest.mark.slow
def test_known_eqtl_have_their_lead_variants_in_a_set(shared, cli):
    data = shared / "data/onek1k-chr22"
    inputs = (
        data / "CD4_NC.N100.bed.gz",
        "--genotypes",
        data / "chr22.bed",
        "--covariates",
        data / "covariates.tsv",
    )
    cli("eqtl association --genes ENSG00000183172,ENSG00000100376 --out screen", *inputs)
    cli("eqtl finemap screen --out mapped")
    leads = read_result(Path("screen"), "genes")[["phenotype_id", "variant_id"]]
    assert len(leads.merge(read_result(Path("mapped"), "credible_sets"))) == 2


def test_the_manual_has_the_declared_descriptions():
    manual = (Path(__file__).parents[2] / "docs/eqtl-finemap.md").read_text()
    tables = (
        columns.LOCUS_COLUMNS,
        columns.SIGNAL_COLUMNS,
        columns.CONTEXT_COLUMNS,
        COLOC_COLUMNS,
        COLOC_STATUSES,
    )
    undocumented = [
        name
        for table in tables
        for name, meaning in table.items()
        if name not in GENE_COLUMNS and f"| `{name}` | {meaning} |" not in manual
    ]
    assert undocumented == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["association", "interaction"])
def test_the_accelerator_branch_gives_the_same_signals_and_is_portable(
    study, association_run, interaction_result, monkeypatch, name
):
    expected = finemap(study.directory / name, quiet=True).signals
    programs = []

    def export_and_launch(kernel, *arguments):
        function = jax.jit(lambda *arguments: kernel(*arguments))
        if kernel.__name__ == "_map_block":
            programs.append(jax.export.export(function, platforms=["cuda", "tpu"])(*arguments).mlir_module())
        return function(*arguments)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(scan, "launch_kernel", export_and_launch)
    signals = finemap(study.directory / name, quiet=True).signals
    pd.testing.assert_frame_equal(signals, expected, rtol=1e-3)
    assert programs and not re.search("complex<f64>|callback", programs[0])
