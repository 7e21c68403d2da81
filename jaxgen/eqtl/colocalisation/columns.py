"""The tables of a colocalisation run. The writer, the report and the manual all follow these declarations."""

from jaxgen.engine.statuses import StatusTable
from jaxgen.eqtl.fine_mapping.columns import SIGNAL_COLUMNS, SIGNAL_KEY

COLOC_FILE = "coloc.tsv"
OUTLIERS_FILE = "ld_outliers.tsv"
SHARED_THRESHOLD = 0.8
"""The pp_h4 above which messages and reports count a signal as colocalised."""

POSTERIOR_COLUMNS = {
    "pp_h0": "The posterior probability that neither trait has a causal variant here.",
    "pp_h1": "That only the GWAS has one.",
    "pp_h2": "That only the gene has one.",
    "pp_h3": "That they have distinct causal variants.",
    "pp_h4": "That they share one.",
}
COLOC_COLUMNS = SIGNAL_KEY | {
    "gwas_signal": "The number of a GWAS signal in the window, from 1. It is always 1 where one signal is assumed.",
    "n_variants": "The number of variants that both signals have.",
    **POSTERIOR_COLUMNS,
    "status": "ok, or why the posteriors are missing.",
    "gene_name": SIGNAL_COLUMNS["gene_name"],
    "variant_id": "The most probable shared causal variant.",
    "gwas_slope": "The GWAS's effect of the allele that the eQTL counts, at that variant; for a ratio, its log.",
    "direction": "1 if the ALT allele of the eQTL signal's lead goes with a higher trait or risk, and −1 if lower.",
    "gwas_pos": "The position of the GWAS signal's lead variant.",
    "gwas_mlog10p": "That variant's −log₁₀ p, from its slope and standard error.",
    "gwas_method": "susie if the GWAS was fine-mapped with the reference's LD, or single if one signal was assumed.",
    "n_ld_outliers": "The window's GWAS variants that were left out because they contradict the reference's LD.",
}
COLOC_STATUSES = {
    "no_gwas_variants": "The GWAS has no result in the window.",
    "low_overlap": "Under 10 variants, or under 30% of the smaller set, match by position and alleles.",
    "ld_mismatch": "Over 5% of the GWAS's variants contradict the reference's LD. Check its ancestry.",
    "eqtl_signal_missing": "The shared variants have under half of the probability of the gene's signal.",
    "gwas_signal_missing": "No shared variant has about the evidence of the GWAS signal's lead.",
}
COLOC_STATUS_TABLE = StatusTable(COLOC_STATUSES)
