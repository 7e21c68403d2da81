"""The files, columns and statuses of LIVI's results."""

from jaxgen.engine.statuses import StatusTable
from jaxgen.prep.donors import VARIANT_STATUSES

EFFECTS = ("interaction", "persistent")
"""The values of the column `effect` for a model."""
TABLE_EFFECT = "embedding"
"""The value of the column `effect` for a table of donor embeddings."""

EMBEDDING_FILES = ("states.tsv", "interaction.tsv", "persistent.tsv")
PAIRS_FILE = "pairs.parquet"
VARIANTS_FILE = "variants.parquet"
HITS_FILE = "hits.tsv"

FIT_COLUMNS = {
    "states.tsv": "The state c of each cell, without its donor's effects.",
    "interaction.tsv": "The interaction effect u of each donor: its cells' states are multiplied by 1 + u.",
    "persistent.tsv": "The persistent effect v of each donor, which is added to the factors of all its cells.",
    "loadings.tsv": "The change in each gene's log rate per unit of each factor.",
}
PAIR_COLUMNS = {
    "variant_id": "The variant or the trait. A categorical trait has a row for each level against the rest.",
    "factor": "The factor, or the column of a table of embeddings.",
    "effect": "interaction for a test of u, persistent for a test of v, or embedding for a test of a table.",
    "slope": "The change in the donor embedding per ALT allele, or per unit of the trait.",
    "slope_se": "The standard error of the slope.",
    "pval_nominal": "The p-value of the Wald test.",
    "mlog10p": "−log₁₀ p, which stays exact where p underflows to 0.",
    "qval": "The Benjamini-Hochberg q-value, among all tested pairs with that effect.",
    "status": "ok, or why the p-value is missing.",
}
VARIANT_COLUMNS = {
    "af": "The frequency of ALT among the donors used.",
    "factor_E": "The factor with the variant's smallest p-value for the effect E.",
    "pval_E": "That p-value, Bonferroni-adjusted for the number of factors.",
    "qval_E": "The Benjamini-Hochberg q-value of pval_E, among the variants.",
}
CIS_COLUMNS = {
    "cis_share": "The fraction of the factor's Fisher information from genes with the variant in their cis window.",
    "cis_gene": "The gene with the largest part of that fraction.",
    "cis": "Whether the fraction is so large that an ordinary cis-eQTL could explain the hit.",
}
STATUSES = StatusTable(
    VARIANT_STATUSES
    | {
        "monomorphic": "All called donors have the same value.",
        "no_information": "The covariates determine the variant, or the embedding.",
    }
)
