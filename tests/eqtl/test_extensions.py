"""A user's test, other likelihoods, and the array functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from distributed import Client

import jaxgen
from jaxgen import InputError, eqtl


def create_correlation_test(**members):
    """Return a class that, like one in a script, cannot be imported by a worker."""

    class Correlation(eqtl.PairTest):
        study: eqtl.StudyArrays
        columns = members.get("columns", {"r": "The correlation with the donors' totals."})
        power = members.get("power", 1)
        tests_within_donors = members.get("tests_within_donors", False)

        def fit_null(self, expression):
            return self.study.sum_by_donor(expression) ** self.power

        def test_variants(self, null, dosages):
            r = jax.vmap(lambda dosage: jnp.corrcoef(dosage, null)[0, 1])(dosages)
            return {"log_p": -(r**2), members.get("name", "r"): r}

    return Correlation


@pytest.mark.slow
def test_the_examples_of_the_manual(run_examples):
    variables = run_examples("extending-eqtl.md")
    adata = variables["adata"]
    genotypes = variables["genotypes"]
    pairs = variables["pseudobulk"].pairs
    assert ((pairs.status == "too_few_carriers") == (pairs.ma_samples < 5))[pairs.status != "low_maf"].all()
    assert variables["pseudobulk"].genes.qval.notna().all()
    assert "log_fold_change" in jaxgen.report.eqtl_screen(variables["pseudobulk"])

    # With given size factors, the screen is least squares on the pseudobulk.
    adata.obs["size"] = adata.X.sum(1)
    options = {**variables["inputs"], "size_factor": "size", "as_given": True}
    pair = eqtl.association(adata, genotypes, model=variables["Pseudobulk"], **options).pairs.iloc[2]
    sums = adata.to_df().assign(size=adata.obs["size"]).groupby(adata.obs.donor, observed=True).sum()
    y = np.log((sums[pair.phenotype_id] + 1) / sums["size"])
    expected = sm.OLS(y.to_numpy(), sm.add_constant(genotypes[pair.variant_id].to_numpy(float))).fit()
    np.testing.assert_allclose(
        [pair.log_fold_change, pair.pval_nominal], [expected.params[1], expected.pvalues[1]]
    )

    screened = eqtl.interaction(adata, genotypes, **options).pairs
    np.testing.assert_allclose(np.exp(variables["result"]["log_p"]), screened.pval_nominal[:4], 1e-6)
    poisson = eqtl.association(adata, genotypes, **variables["inputs"]).pairs
    assert variables["overdispersed"].pairs.slope.corr(poisson.slope) > 0.95
    assert (variables["detection"].genes.status == "ok").mean() > 0.9


def test_a_users_test_runs_in_shards_on_a_cluster(run, tmp_path):
    test_type = create_correlation_test()
    expected = run("association", model=test_type, size_factor=None)
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, set_as_default=False, **local) as client, jaxgen.engine.cluster(client):
        for number in 1, 2:
            with jaxgen.engine.shard(number, 2):
                run("association", model=test_type, size_factor=None, out=tmp_path / str(number))
    with jaxgen.engine.merging([tmp_path / "1", tmp_path / "2"]):
        pd.testing.assert_frame_equal(
            run("association", model=test_type, size_factor=None).pairs, expected.pairs
        )
        with pytest.raises(InputError, match="another 'model'"):
            run("association", model=create_correlation_test(power=2), size_factor=None)


@pytest.mark.parametrize(
    ("columns", "message"),
    [({}, "must return a dict of vectors"), ({"af": ""}, "'af', which every screen has")],
)
def test_results_must_be_the_declared_columns(run, columns, message):
    with pytest.raises(InputError, match=message):
        run("association", model=create_correlation_test(columns=columns))


def test_a_users_column_may_be_named_like_one_of_the_permutations(run):
    expected = run("association", model=create_correlation_test(), size_factor=None).genes
    test_type = create_correlation_test(name="pval_beta", columns={"pval_beta": ""})
    np.testing.assert_array_equal(
        run("association", model=test_type, size_factor=None).genes.qval, expected.qval
    )


def test_a_test_within_donors_refuses_a_label_with_a_part_between_them(cohort, run):
    obs = cohort.adata.obs
    labels = pd.DataFrame(
        {"label": [f"{x % 2} {i % 2}" for i, x in enumerate(obs.donor.cat.codes)]}, obs.index
    )
    with pytest.raises(InputError, match="do not vary within any donor"):
        run(model=create_correlation_test(tests_within_donors=True), context=labels, size_factor=None)


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_the_association_function_gives_the_results_of_the_screen(cohort, run):
    adata = cohort.adata
    study = eqtl.StudyArrays.from_cells(
        adata.obs.donor.cat.codes, adata.obsm["X_context"], size_factors=adata.obs["size"]
    )
    pairs = run("association").pairs
    pairs = pairs[pairs.phenotype_id == pairs.phenotype_id[pairs.mlog10p.idxmax()]]
    counts = adata.to_df()[pairs.phenotype_id.iloc[0]].to_numpy()
    actual = eqtl.association_test(counts, cohort.genotypes[pairs.variant_id].to_numpy().T, study)
    np.testing.assert_allclose(actual["slope"], pairs.slope, 1e-6)
    np.testing.assert_allclose(np.exp(actual["log_p"]), pairs.pval_nominal, 1e-5)
