"""The files, columns and statuses of the allelic results. The writers, the reports and the docs follow these."""

from jaxgen.engine.statuses import StatusTable
from jaxgen.io.variants import VARIANT_STATUSES

FEATURES_FILE = "features.tsv"
RATES_FILE = "rates.h5ad"
CORRELATIONS_FILE = "correlations.tsv"
GROUPS_FILE = "groups.tsv"
REPORTED_FDR = 0.05
"""The q-value below which summaries and reports count a test as significant."""

TESTS = {
    "het": "The allelic rate varies with the cell state.",
    "hom": "The overall allelic rate differs from the base rate.",
    "joint": "There is imbalance of either kind.",
}

CHECKS = {
    "permuted": "Het is not calibrated on these counts: the states were permuted within donors.",
    "total": "The allelic rate varies with the feature's total count.",
}

_NAME_COLUMNS = {
    "feature": "The feature's name. Duplicates get the suffixes -1, -2 and so on.",
    "variant_id": "With --pairs, the variant whose ALT haplotype is allele 1. A gene with several is named after both.",
}
_COVERAGE_COLUMNS = {
    "n_cells": "The number of covered cells: those with at least one read.",
    "n_reads": "The number of reads in those cells.",
}
_NULL_COLUMNS = {
    "rate": "The fraction of allele 1: the mean over cells, weighted by their precision.",
    "dispersion": "θ of the beta-binomial under Het's null: 0 is binomial, and inf is one allele in each cell.",
}
_TEST_COLUMNS = {
    "p_T": "The p-value of test T.",
    "mlog10p_T": "−log₁₀ p, which stays exact where p underflows to 0.",
    "q_T": "The Benjamini-Hochberg q-value (FDR), among the features that have a p-value.",
}
_LAST_COLUMNS = {
    "rho": "Joint's estimate of the fraction of the imbalance that varies with the state, from 0 to 1.",
    "status": "ok, or why a p-value is missing.",
}
SCREEN_COLUMNS = _NAME_COLUMNS | _COVERAGE_COLUMNS | _NULL_COLUMNS | _TEST_COLUMNS | _LAST_COLUMNS

RATE_COLUMNS = {
    **_NAME_COLUMNS,
    **_COVERAGE_COLUMNS,
    "rate": "The mean of the cells' adjusted rates.",
    "qdiff10": "The 90% quantile of those rates minus the 10% quantile: the effect size of the state.",
    "state_variance": "The variance of the logit rate that the state explains: σ².",
    "covariate_variance": "The variance over cells of the donors' and covariates' fitted effects on the logit rate.",
    "dispersion": "θ of the beta-binomial, adjusted for the state.",
    "lengthscale": "The lengthscale of rbf or matern, in units of the state, whose total variance is 1.",
    "status": "ok, or why the rates are missing.",
}

GROUP_COLUMNS = {
    **_NAME_COLUMNS,
    "group": "A value of the --by column.",
    "n_cells": "The number of the group's cells with at least one read.",
    "n_reads": _COVERAGE_COLUMNS["n_reads"],
    "rate": "The group's fraction of allele 1, with cells weighted by their precision. Not adjusted for covariates.",
    "rate_low": "The lower limit of its 95% confidence interval.",
    "rate_high": "The upper limit of that interval.",
    "rate_rest": "The fraction of allele 1 in all other cells.",
    "rest_low": "The lower limit of the 95% confidence interval of rate_rest.",
    "rest_high": "The upper limit of that interval.",
    "z": "The score statistic, adjusted for donors and covariates. It is positive if the group has more of allele 1.",
    "p": "Its two-sided p-value.",
    "mlog10p": _TEST_COLUMNS["mlog10p_T"],
    "q": "The Benjamini-Hochberg q-value (FDR), among all features and groups that have a p-value.",
    "status": _LAST_COLUMNS["status"],
}

STATUSES = StatusTable(
    {
        "unknown_feature": "The feature is listed, but is not in the counts.",
        "unknown_variant": "Its variant is not in the genotypes.",
        **{
            name: f"Its variant is not used. {text}"
            for name, text in VARIANT_STATUSES.items()
            if name != "ok"
        },
        "no_heterozygote": "No donor is genotyped or called as heterozygous at its variant, with a phase if needed.",
        "no_reads": "No cell has a read.",
        "too_few_cells": "Fewer cells than --min-cells have reads, or no residual degrees of freedom remain.",
        "one_allele": "All reads show one allele, or do so within each donor or category. Het is undefined.",
        "constant_state": "In the covered cells, the state is collinear with the covariates. Het is undefined.",
        "not_converged": "The fit of a null model did not converge.",
    }
)


def list_screen_columns(tests: tuple[str, ...], *, has_variants: bool) -> list[str]:
    """Return the columns of a screen that ran `tests`, in order. `has_variants` adds variant_id."""
    names = [*_NAME_COLUMNS] if has_variants else ["feature"]
    test_columns = [column.removesuffix("T") + test for test in tests for column in _TEST_COLUMNS]
    return [*names, *_COVERAGE_COLUMNS, *_NULL_COLUMNS, *test_columns, *_LAST_COLUMNS]
