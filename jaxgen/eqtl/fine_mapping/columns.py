"""The tables of a fine-mapping run. The writer, the report and the manual all follow these declarations."""

from jaxgen.eqtl.columns import GENE_COLUMNS, PAIR_COLUMNS

VARIANTS_FILE = "variants.parquet"
LOCI_FILE = "loci.tsv"
SIGNALS_FILE = "signals.tsv"
SETS_FILE = "credible_sets.tsv"
CONTEXTS_FILE = "contexts.tsv"

_LOCUS_KEY = {"phenotype_id": GENE_COLUMNS["phenotype_id"], "group": "After --by, the group of cells."}
SIGNAL_KEY = _LOCUS_KEY | {
    "credible_set": "The number of a signal in its locus, from 1, by descending evidence."
}
_SITE = {name: PAIR_COLUMNS[name] for name in ("chrom", "pos", "ref", "alt", "af")}

LOCUS_COLUMNS = _LOCUS_KEY | {
    "gene_name": GENE_COLUMNS["gene_name"],
    "num_var": "The number of variants that passed the screen's filters.",
    "n_sets": "The number of credible sets.",
    "status": "ok, or why the locus was not fine-mapped.",
}
SET_COLUMNS = SIGNAL_KEY | {
    "variant_id": "The variant; in signals.tsv the lead, which is the most probable one of its set.",
    "pip": "Its posterior inclusion probability: that it causes any signal of the locus.",
    "purity": "The minimum absolute correlation between the variants of the set. It is at least 0.5.",
    **_SITE,
}
SIGNAL_COLUMNS = SET_COLUMNS | {
    "gene_name": GENE_COLUMNS["gene_name"],
    "size": "The number of variants in the set.",
    "log_bf": "The natural log of the Bayes factor for the signal, given the others.",
    "slope": "The persistent effect of one ALT allele of the lead, given the other signals' leads.",
    "slope_se": "Its standard error.",
}
CONTEXT_COLUMNS = SIGNAL_KEY | {
    "context": "A column of the context; for a category, one level.",
    "is_level": "Whether it is a level, or another column with two values.",
    "context_slope": "The change in the effect for one sd of that context, or from the other cells to that level.",
    "context_slope_se": "Its standard error.",
    "effect": "The lead's whole effect in the cells of that level, or at one sd above the context's mean.",
    "effect_se": "Its standard error.",
    "effect_rest": "The same in the other cells, or at one sd below the mean.",
    "effect_rest_se": "Its standard error.",
}
VARIANT_COLUMNS = _LOCUS_KEY | {
    **{name: SET_COLUMNS[name] for name in ("variant_id", "pip")},
    **_SITE,
    "z": "The variant's statistic alone, in the model that is fine-mapped. For an interaction it has no sign.",
    "credible_set": SIGNAL_KEY["credible_set"],
    "nearest_set": "The signal with whose lead the variant is in the strongest LD.",
    "r": "The correlation of its dosages with that lead's.",
}
LOG_BF_PREFIX = "log_bf_"
"""With a signal's number, the column of variants.parquet that has each variant's log Bayes factor for it."""
