import numpy as np
import pandas as pd
import pytest

import jaxgen

NO_LAYERS = {"allele1": None, "allele2": None}
ARTEFACTS = {"allelic": 0.2, "allelic_dispersion": 0.5, "reference_bias": 0.53, "phase_errors": 0.05}


def select_causal(pairs, truth):
    return pairs.astype({"phenotype_id": str, "variant_id": str}).merge(
        truth.drop(columns="group", errors="ignore")
    )


def run_simulation(command, simulation, **options):
    arguments = {"donor": "donor", "context": "X_context", "annotation": simulation.annotation, "quiet": True}
    arguments |= {"allele1": "allele1", "allele2": "allele2"}
    return getattr(jaxgen.eqtl, command)(simulation.adata, simulation.genotypes, **arguments | options)


def assert_calibrated(p):
    for threshold in 0.05, 0.01:
        assert 0.7 < (p.dropna() < threshold).mean() / threshold < 1.3


def test_the_slope_estimates_the_planted_effect(cohort, screen):
    causal = select_causal(screen.pairs, cohort.truth)
    assert np.polyfit(causal.persistent, causal.slope, 1)[0] == pytest.approx(1, abs=0.12)
    assert (abs(causal.slope - causal.persistent) < 1.96 * causal.slope_se).mean() >= 0.9
    assert causal.mlog10p.mean() > 1.3 * -np.log10(causal.pval_total).mean()


def test_a_gene_without_allelic_reads_counts_through_its_totals(cohort, run, screen):
    adata = cohort.adata.copy()
    for layer in "allele1", "allele2":
        adata.layers[layer] = np.where(np.arange(60) < 10, np.nan, adata.layers[layer].toarray())
    pairs = run(adata=adata).pairs.iloc[:80].query("status == 'ok'")
    assert pairs.pval_allelic.isna().all() and pairs.pval_discordance.isna().all()
    np.testing.assert_allclose(pairs.pval_nominal, screen.pairs.pval_total[pairs.index])


def test_an_effect_on_the_totals_alone_is_discordant(cohort, run):
    adata = cohort.adata.copy()
    rng = np.random.default_rng(0)
    assigned = (adata.layers["allele1"] + adata.layers["allele2"]).toarray()
    first = rng.binomial(assigned, 0.5)
    adata.layers.update(allele1=first, allele2=assigned - first)
    strong = cohort.truth[cohort.truth.persistent.abs() > 0.4]
    assert (select_causal(run(adata=adata).pairs, strong).pval_discordance < 0.05).mean() > 0.7
    assert (select_causal(run().pairs, strong).pval_discordance < 0.05).mean() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("association", {}),
        ("association", {"by": "cell_type"}),
        ("interaction", {"context": "cell_type,disease", "pseudocells": 2}),
    ],
    ids=["association", "groups", "interaction"],
)
def test_the_column_of_totals_is_the_screen_of_totals_alone(run, command, options):
    both = run(command, **options).pairs
    np.testing.assert_allclose(
        both.pval_total, run(command, **options, **NO_LAYERS).pairs.pval_nominal, rtol=1e-6
    )
    assert both.pval_allelic.notna().mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("imprinted", [0.0, 1.0])
def test_association_is_calibrated_under_artefacts(imprinted):
    simulation = jaxgen.eqtl.simulate(
        donors=30, genes=1000, variants=40, contexts=2, affected=0, imprinted=imprinted, **ARTEFACTS
    )
    assert_calibrated(run_simulation("association", simulation).pairs.pval_nominal)


@pytest.mark.slow
def test_reference_bias_is_no_effect_of_the_counted_variants():
    options = {"allelic": 0.8, "reference_bias": 0.55}
    simulation = jaxgen.eqtl.simulate(
        donors=400, cells=40, genes=500, variants=8, contexts=1, affected=0, **options
    )
    pairs = run_simulation("association", simulation).pairs
    assert (pairs.pval_nominal[pairs.start_distance > 0] < 0.01).mean() < 0.015


@pytest.mark.slow
def test_a_persistent_effect_is_no_interaction():
    simulation = jaxgen.eqtl.simulate(
        donors=30, genes=1000, variants=20, contexts=3, affected=1, rho=0, **ARTEFACTS
    )
    assert_calibrated(run_simulation("interaction", simulation).pairs.pval_nominal)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["cell_type", "disease"])
def test_alleles_add_evidence_of_an_effect_in_one_group(by):
    simulation = jaxgen.eqtl.simulate(
        donors=80, cells=60, genes=100, variants=8, contexts=1, cell_types=2, cases=0.5, by=by, affected=1, rho=0,
        allelic=0.8,
    )  # fmt: skip
    specific, shared = (simulation.truth[(simulation.truth.group == "all") == x] for x in (False, True))
    pairs = run_simulation("interaction", simulation, context=by).pairs
    causal = select_causal(pairs, specific)
    assert causal.mlog10p.mean() > 1.3 * -np.log10(causal.pval_total).mean()
    assert (select_causal(pairs, shared).pval_nominal < 0.01).mean() < 0.06

    effects = [
        run_simulation("effects", simulation, context=by, pairs=specific, **options).uns["contexts"]
        for options in ({}, NO_LAYERS)
    ]
    planted = effects[0].astype({"phenotype_id": str}).merge(specific, on="phenotype_id")
    expected = planted.persistent * (planted.context.str.split("=").str[-1] == planted.group)
    both, total = (np.sqrt(np.mean((x.effect - expected) ** 2)) for x in effects)
    assert both < 0.9 * total
    if by == "cell_type":
        both, total = (run_simulation("association", simulation, by=by, **x).egenes for x in ({}, NO_LAYERS))
        is_specific = both.phenotype_id.isin(specific.phenotype_id)
        assert (both.qval_heterogeneity[is_specific] < 0.05).sum() > (total.qval_heterogeneity < 0.05).sum()
        assert (both.pval_heterogeneity[~is_specific] < 0.01).mean() < 0.06


@pytest.mark.slow
@pytest.mark.parametrize("screen_command", ["association", "association --by cell_type", "interaction"])
def test_from_a_simulation_through_a_screen_to_credible_sets(cli, screen_command):
    options = "--donors 100 --genes 60 --variants 100 --linkage 0.98 --contexts 2 --affected 1 --cell-types 2"
    cli(f"simulate eqtl {options} --allelic 0.4 --reference-bias 0.53 --phase-errors 0.05 --out data")
    inputs = "data/counts.h5ad --genotypes data/genotypes.vcf --annotation data/annotation.tsv --donor donor"
    truth = pd.read_csv("data/truth.tsv", sep="\t")
    hits = []
    for name, alleles in ("both", "--allele1 allele1 --allele2 allele2 --check"), ("total", ""):
        cli(f"eqtl {screen_command} {inputs} --context X_context {alleles} --out {name}")
        cli(f"eqtl finemap {name} --out {name}-sets")
        sets = pd.read_csv(f"{name}-sets/credible_sets.tsv", sep="\t")
        set_count = len(sets.filter(["phenotype_id", "group", "credible_set"]).drop_duplicates())
        hits.append(len(sets.merge(truth[["phenotype_id", "variant_id"]])))
        assert hits[-1] >= 0.85 * set_count
    assert hits[0] > hits[1]
    check = pd.read_csv("both/check.tsv", sep="\t")
    assert (check.mlog10p[check.check == "permuted"] > 2).mean() < 0.013
    if screen_command == "interaction":
        assert (check.mlog10p[check.check == "planted"] > 2).mean() < 0.025
        assert "Estimated the effects" in cli("eqtl effects both --out effects")
