from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxgen
from jaxgen.errors import InputError

COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A"}


def run_coloc(run, gwas, **options):
    return jaxgen.eqtl.coloc(run, gwas, quiet=True, **options).coloc


def swap_alleles(gwas, rows):
    swapped = gwas.assign(effect_allele=gwas.other_allele, other_allele=gwas.effect_allele, beta=-gwas.beta)
    return gwas.mask(pd.Series(rows, gwas.index), swapped, axis=0)


def list_shared(table):
    return table.query("pp_h4 > 0.8")[["phenotype_id", "credible_set", "gwas_signal"]].to_numpy().tolist()


def test_one_assumed_signal_gives_the_posteriors_of_the_definition(mapped_run, gwas):
    variants = pd.read_parquet(mapped_run / "variants.parquet").query("phenotype_id == 'gene1'")
    both = variants.merge(gwas, left_on="pos", right_on="base_pair_location")
    beta, error = both.beta.to_numpy(float), both.standard_error.to_numpy(float)
    first = stats.norm.logpdf(beta, 0, np.hypot(error, 0.15)) - stats.norm.logpdf(beta, 0, error)
    pairs = first[:, None] + both.log_bf_1.to_numpy()
    terms = [0, first, both.log_bf_1, pairs[~np.eye(len(both), dtype=bool)], pairs.diagonal()]
    expected = special.softmax([special.logsumexp(x) for x in terms] + np.log([1, 1e-4, 1e-4, 1e-8, 1e-5]))
    row = run_coloc(mapped_run, gwas, trait_sd=1).query("phenotype_id == 'gene1'")
    np.testing.assert_allclose(row.filter(like="pp_h").iloc[0], expected, rtol=1e-4)
    assert row.n_variants.item() == len(both) and row.pp_h3.item() > 0.99


def test_a_reference_finds_a_shared_second_signal(study, mapped_run, gwas):
    assert list_shared(run_coloc(mapped_run, gwas)) == []
    table = run_coloc(mapped_run, gwas, ld_reference=study.genotypes)
    assert list_shared(table) == [["gene0", 2, 2]]
    shared = table.query("pp_h4 > 0.8").iloc[0]
    assert (
        shared.variant_id == study.get_variant("gene0", 90)
        and shared.gwas_slope > 0
        and shared.direction == 1
    )


@pytest.mark.slow
def test_a_pure_interaction_colocalises_and_the_report_says_where(study, interaction_result, gwas, cli):
    gwas.to_csv("gwas.tsv.gz", sep="\t", index=False)
    cli("eqtl coloc --gwas gwas.tsv.gz --out run", study.directory / "slopes")
    assert list_shared(pd.read_table("run/coloc.tsv")) == [["gene3", 1, 1]]
    page = Path("run/report.html").read_text()
    assert "B (-0." in page and "&lt;T&gt; (+0." in page  # ALT lowers the trait


@pytest.mark.parametrize("has_reference", [False, True])
def test_alleles_strands_order_and_repeats_change_nothing(study, mapped_run, gwas, has_reference):
    options = {"ld_reference": study.genotypes if has_reference else None}
    rng = np.random.default_rng(0)
    changed = swap_alleles(gwas, rng.random(len(gwas)) < 0.5)
    for column in "effect_allele", "other_allele":
        changed[column] = (
            changed[column].mask(changed.index % 3 == 0, changed[column].map(COMPLEMENTS)).str.lower()
        )
    changed = pd.concat([changed, changed[:200]]).sample(frac=1, random_state=0).assign(chromosome="chr1")
    pd.testing.assert_frame_equal(
        run_coloc(mapped_run, changed, **options), run_coloc(mapped_run, gwas, **options)
    )


def test_the_units_of_the_trait_change_nothing(mapped_run, gwas):
    scaled = gwas.assign(beta=900 * gwas.beta, standard_error=900 * gwas.standard_error)
    np.testing.assert_allclose(
        run_coloc(mapped_run, scaled).pp_h4, run_coloc(mapped_run, gwas).pp_h4, rtol=1e-3
    )
    with pytest.raises(InputError, match="Give the `trait_sd`"):
        run_coloc(mapped_run, scaled.drop(columns="n"))


def test_a_variant_that_contradicts_the_reference_is_left_out(study, mapped_run, gwas):
    causal = study.get_variant("gene1", 20)
    reference = study.genotypes.assign(**{study.get_variant("gene1", 21): study.genotypes[causal]})
    consistent = jaxgen.eqtl.simulate_gwas(reference, {causal: 9})
    is_wrong = consistent.index == 120 + 21
    assert jaxgen.eqtl.coloc(mapped_run, consistent, ld_reference=reference, quiet=True).ld_outliers.empty
    wrong = consistent.assign(beta=consistent.beta.mask(is_wrong, -consistent.beta))
    result = jaxgen.eqtl.coloc(mapped_run, wrong, ld_reference=reference, quiet=True)
    assert result.ld_outliers.pos.tolist() == wrong.base_pair_location[is_wrong].tolist()
    assert result.coloc.query("phenotype_id == 'gene1'")[
        ["gwas_signal", "n_ld_outliers"]
    ].values.tolist() == [[1, 1]]


def test_another_build_is_an_error(mapped_run, gwas):
    for shift in 17, 15_000:  # the second is the spacing of the variants, with other alleles at most of them
        shifted = gwas.assign(base_pair_location=gwas.base_pair_location + shift)
        shifted.loc[shifted.index % 5 > 0, "effect_allele"] = "C"
        with pytest.raises(InputError, match="genome build"):
            run_coloc(mapped_run, shifted)


def test_a_reference_of_another_build_is_an_error(study, mapped_run, gwas):
    reference = study.genotypes.rename(columns=lambda name: name.replace("00:A", "17:A"))
    with pytest.raises(InputError, match=r"`ld_reference`.*genome build"):
        run_coloc(mapped_run, gwas, ld_reference=reference)


def test_a_window_without_the_variants_of_a_signal_has_a_status(study, mapped_run, gwas):
    table = run_coloc(mapped_run, gwas[(gwas.index < 240) & (gwas.index != 120 + 60)]).set_index(
        "phenotype_id"
    )
    assert table.status.tolist() == ["ok", "ok", "eqtl_signal_missing", "no_gwas_variants"]
    assert table.pp_h4.isna().tolist() == [False, False, True, True]
    lead = gwas[:1].assign(base_pair_location=2_000_001, beta=1.0)
    assert run_coloc(mapped_run, pd.concat([gwas, lead])).status[0] == "gwas_signal_missing"


def test_variants_without_alleles_are_refused(study, gwas):
    genotypes = study.genotypes.rename(columns=lambda name: name.removesuffix(":A:G"))
    run = study.run_screen("association", "no-alleles", genotypes=genotypes)
    jaxgen.eqtl.finemap(run, genes="gene0", inputs={"genotypes": genotypes}, out=run / "mapped", quiet=True)
    with pytest.raises(InputError, match="which these genotypes lack"):
        run_coloc(run / "mapped", gwas)


def test_ambiguous_strands_are_dropped_unless_kept(study, gwas):
    genotypes = study.genotypes.rename(
        columns={x: x.replace("A:G", "A:T") for x in study.genotypes.columns[:10]}
    )
    run = study.run_screen("association", "ambiguous", genotypes=genotypes)
    jaxgen.eqtl.finemap(run, genes="gene0", inputs={"genotypes": genotypes}, out=run / "mapped", quiet=True)
    gwas = gwas.assign(effect_allele=gwas.effect_allele.mask(gwas.index < 10, "T"))
    counts = [run_coloc(run / "mapped", gwas, keep_ambiguous=x).n_variants[0] for x in (False, True)]
    assert counts == [110, 120]
