"""The published models, against the same models written with matrices of cells by cells."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import optimize, special, stats

import jaxgen
from jaxgen.eqtl.commands import ASSOCIATION, INTERACTION

COMMANDS = {"interaction": INTERACTION, "association": ASSOCIATION}
rng = np.random.default_rng(0)
DONOR = np.repeat(np.arange(24), rng.integers(1, 14, 24))
N = len(DONOR)
G = rng.binomial(2, 0.4, (24, 3))
B = stats.zscore(rng.normal(size=(N, 3))) * np.sqrt((N - 1) / N / 3)
X = np.column_stack([np.ones(N), rng.normal(size=N)])
SIBLINGS = np.kron(np.eye(12), [[1, 0.5], [0.5, 1]])
Y = X[:, 1] + (B * (1 + rng.normal(size=(24, 3)))[DONOR]).sum(1) + G[DONOR, 0] * (1 + 2 * B[:, 0])
Y += 0.5 * rng.normal(size=24)[DONOR] + rng.normal(size=N)


def run_model(command, model, kinship=None, y=Y, **options):
    adata = AnnData(y[:, None], pd.DataFrame({"donor": DONOR, "x": X[:, 1]}, np.arange(N).astype(str)))
    options = {"context": B, "covariates": "x", "all_pairs": "pairs" not in options, **options}
    kinship = None if kinship is None else pd.DataFrame(kinship)
    return getattr(jaxgen.eqtl, command)(
        adata, pd.DataFrame(G), donor="donor", model=model, kinship=kinship, **options
    )


def run_with_refits(command, model, *arguments, **options):
    """Return the pairs, each with its own variance ratios. By default they are within 0.1 of that in log p."""

    class RefittingTest(COMMANDS[command].models[model]):
        def test_variants(self, null, dosages):
            return super().test_variants(null, dosages) | {"needs_refinement": dosages[:, 0] >= 0}

    default = run_model(command, model, *arguments, **options).pairs
    refitted = run_model(command, RefittingTest, *arguments, **options).pairs
    np.testing.assert_allclose(np.log(default.pval_nominal), np.log(refitted.pval_nominal), atol=0.1)
    return refitted


def fit_dense_model(fixed, kernels, restricted, ratios=None):
    """Return the deviance, the projection P, and the ratios."""

    def compute_deviance(log_ratios):
        inverse = np.linalg.inv(np.eye(N) + np.tensordot(np.exp(log_ratios), kernels, 1))
        products = fixed.T @ inverse @ fixed
        projection = inverse - inverse @ fixed @ np.linalg.solve(products, fixed.T @ inverse)
        degrees_of_freedom = N - restricted * fixed.shape[1]
        scale = Y @ projection @ Y / degrees_of_freedom
        log_det = -np.linalg.slogdet(inverse)[1]
        return (
            degrees_of_freedom * np.log(scale) + log_det + restricted * np.linalg.slogdet(products)[1],
            projection / scale,
            log_ratios,
        )

    if ratios is None:
        ratios = optimize.minimize(
            lambda x: compute_deviance(x)[0], -np.ones(len(kernels)), method="Nelder-Mead"
        ).x
    return compute_deviance(ratios)


def build_kernels(kinship):
    return [B @ B.T, (np.eye(24) if kinship is None else kinship)[DONOR][:, DONOR] * (B @ B.T)]


def centre_dosages(variant):
    return G[DONOR, variant] - G[DONOR, variant].mean()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("model", "kinship", "tested"),
    [
        ("cellregmap", None, 3),
        ("cellregmap", SIBLINGS, 2),
        ("structlmm", None, 3),
    ],
)
@pytest.mark.slow
def test_variance_tests(model, kinship, tested):
    result = run_with_refits("interaction", model, kinship, context=B[:, :tested], background=B)
    for variant in range(3):
        columns = centre_dosages(variant)[:, None] * B[:, :tested]
        p = fit_dense_model(
            np.column_stack([X, centre_dosages(variant)]),
            build_kernels(kinship)[: 1 if model == "structlmm" else 2],
            True,
        )[1]
        log_p = jaxgen.stats.chi2_mixture_logsf(
            ((Y @ p @ columns) ** 2).sum(), np.linalg.eigvalsh(columns.T @ p @ columns)
        )
        assert result.mlog10p[variant] == pytest.approx(-float(log_p) / np.log(10), abs=0.005)


@pytest.mark.parametrize("model", ["single-env", "multi-env"])
@pytest.mark.slow
def test_fixed_effect_baselines(model):
    result = run_with_refits("interaction", model)
    for variant in range(3):
        fixed = np.column_stack([X, centre_dosages(variant)])
        columns = centre_dosages(variant)[:, None] * B
        null, _, ratios = fit_dense_model(fixed, build_kernels(None), False)
        added = [columns] if model == "multi-env" else columns.T
        gain = null - min(
            fit_dense_model(np.column_stack([fixed, x]), build_kernels(None), False, ratios)[0] for x in added
        )
        p = stats.chi2.sf(gain, 3) if model == "multi-env" else min(1, 3 * stats.chi2.sf(gain, 1))
        assert result.mlog10p[variant] == pytest.approx(-np.log10(p), abs=0.005)


@pytest.mark.parametrize("kinship", [None, SIBLINGS])
@pytest.mark.slow
def test_association(kinship):
    result = run_with_refits("association", "cellregmap", kinship)
    both = [B @ B.T, (np.eye(24) if kinship is None else kinship)[DONOR][:, DONOR]]
    gains = fit_dense_model(X, both, False)[0] - [
        fit_dense_model(np.column_stack([X, centre_dosages(v)]), both, False)[0] for v in range(3)
    ]
    np.testing.assert_allclose(result.mlog10p, -np.log10(stats.chi2.sf(gains, 1)), atol=0.005)
    assert abs(result.slope[0] - 1) < 2.5 * result.slope_se[0] < 0.7


@pytest.mark.slow
def test_raw_counts_are_quantile_normalised():
    counts = np.random.default_rng(1).poisson(np.exp(Y / 3))
    normal = special.ndtri(stats.rankdata(counts) / (N + 1))
    raw, normalised = (run_model("interaction", "cellregmap", y=y).pairs.mlog10p for y in (counts, normal))
    np.testing.assert_allclose(raw, normalised, 1e-6)


@pytest.mark.parametrize(
    ("command", "model", "column"),
    [
        ("interaction", "cellregmap", "p_interaction"),
        ("interaction", "structlmm", "p_structlmm"),
        ("association", "cellregmap", "p_association"),
    ],
)
@pytest.mark.slow
def test_results_of_cellregmap_itself(shared, command, model, column):
    cells, expected = (
        pd.read_csv(shared / f"reference/cellregmap/{name}.tsv", sep="\t") for name in ("cells", "expected")
    )
    adata = AnnData(cells[["y"]].to_numpy(), cells.rename(index=str))
    options = {
        "donor": "donor",
        "context": "c1,c2,c3,c4",
        "covariates": "x",
        "all_pairs": True,
        "model": model,
    }
    result = getattr(jaxgen.eqtl, command)(
        adata, shared / "reference/cellregmap/genotypes.tsv", **options
    ).pairs
    reference_mlog10p = -np.log10(expected[column])
    assert (
        (result.mlog10p - reference_mlog10p).abs()
        <= np.where(reference_mlog10p > 3, 0.2 * reference_mlog10p, 0.15)
    ).all()
