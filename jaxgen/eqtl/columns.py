"""The columns and statuses of the eQTL tables. The writer, the report and the manual all follow these declarations."""

from jaxgen.engine.statuses import StatusTable
from jaxgen.prep import donors

PAIR_COLUMNS = {
    "phenotype_id": "The gene. Repeated names get the suffixes -1, -2 and so on.",
    "variant_id": "The variant. One without an id is named chrom:pos:ref:alt, and a repeated id gains :ref:alt.",
    "chrom": "The variant's chromosome.",
    "pos": "Its position, counted from 1.",
    "ref": "Its reference allele.",
    "alt": "The allele that is counted: ALT, or column 5 of a .bim.",
    "start_distance": "Its position minus the gene's TSS, if there is an annotation.",
    "af": "The frequency of ALT among the donors used.",
    "ma_samples": "The number of donors that carry the minor allele.",
    "ma_count": "The minor allele count. As in tensorQTL, only ALT dosages above 0.5 are summed.",
    "pval_nominal": "The pair's nominal p-value.",
    "mlog10p": "−log₁₀ p, which stays exact where p underflows to 0.",
    "status": "ok, or why the p-value is missing.",
}
GENE_COLUMNS = {
    "phenotype_id": "The gene.",
    "num_var": "The number of its variants that were tested.",
    "variant_id": "The lead variant: that with the smallest nominal p-value.",
    "pval_nominal": "The lead variant's nominal p-value.",
    "pval_acat": "The gene's p-value: the Cauchy combination (ACAT) of all its variants', corrected for LD.",
    "qval": "The FDR-adjusted pval_acat (Benjamini-Hochberg), among the tested genes.",
    "status": "ok, or why the p-value is missing.",
    "mlog10p_acat": "−log₁₀ of pval_acat.",
    "gene_name": "The gene's symbol in the annotation or in var, or else its id.",
    **{name: PAIR_COLUMNS[name] for name in ("chrom", "pos", "ref", "alt", "af", "start_distance")},
    "pval_nominal_threshold": "The nominal p-value at which a variant makes this gene significant at an FDR of 5%.",
}
PERMUTATION_COLUMNS = {
    "pval_perm": "The fraction of permutations whose lead variant is at least as strong, counting the real order.",
    "pval_beta": "The same from a fitted beta distribution. It replaces pval_acat in qval and the threshold.",
    "beta_shape1": "The first parameter of that distribution, which is about 1.",
    "beta_shape2": "The second: about the number of independent variants.",
    "true_df": "The degrees of freedom of the p-values that it describes.",
}
TRANS_PAIR_COLUMNS = {"qval": "The pair's FDR-adjusted p-value (Benjamini-Hochberg), among all trans pairs."}
TRANS_GENE_COLUMNS = {name: meaning for name, meaning in GENE_COLUMNS.items() if "acat" not in name} | {
    "qval": "The FDR-adjusted pval_bonferroni, among the tested genes.",
    "pval_nominal_threshold": "The p-value up to which a pair is significant at an FDR of 5% of all trans pairs.",
    "pval_bonferroni": "The gene's p-value: its lead variant's, times num_var.",
}
EGENE_COLUMNS = {
    "phenotype_id": GENE_COLUMNS["phenotype_id"],
    "variant_id": "The variant with the strongest evidence of an effect in any group.",
    "pval_any": "The gene's p-value for an effect of any variant in any group.",
    "qval": "The FDR-adjusted pval_any, among the tested genes.",
    "pval_heterogeneity": "The gene's p-value for an effect that differs between groups.",
    "qval_heterogeneity": "The FDR-adjusted pval_heterogeneity.",
    "mlog10p_any": "−log₁₀ of pval_any.",
    "gene_name": GENE_COLUMNS["gene_name"],
    "status": GENE_COLUMNS["status"],
}
SHARING_COLUMNS = {
    "group": "A value of --by.",
    "slope": "The estimated effect of one ALT allele in that group.",
    "slope_se": "Its standard error.",
    "posterior_slope": "The posterior mean, given all groups and the patterns of sharing in all genes.",
    "posterior_sd": "The posterior sd.",
    "lfsr": "The local false sign rate: the probability that the effect is 0, or has the other sign.",
}
EFFECT_COLUMNS = {
    "persistent": "The effect of one ALT allele in the average cell.",
    "persistent_sd": "Its posterior sd.",
    "spread": "The sd, over cells, of the estimated effect.",
    "context": "A column of the context; for a category, one level.",
    "slope": "The change in the effect for one sd of that context, or between the two values of a level.",
    "slope_sd": "Its posterior sd.",
    "share": "That context's fraction of the effect's variance over cells. With correlation it can be negative.",
    "effect": "For a level of a category, the effect of one ALT allele in the average cell of that level.",
    "effect_sd": "Its posterior sd.",
}

GENE_STATUSES = {
    "unknown_gene": "The gene is listed in --pairs or --genes, but is not in the expression.",
    "no_position": "The annotation lacks the gene, or has it at several loci.",
    "constant": "The gene has one value, or none, in the cells used.",
    "low_expression": "The gene is 0 in too many donors: it is detected in a smaller fraction than --min-detected.",
    "too_few_donors": "Too few donors express the gene, or the covariates leave it no variation.",
    "not_converged": "The fit of the gene's null model did not converge.",
    "no_variants": "The gene has no variant that can be tested.",
}
VARIANT_STATUSES = {
    "unknown_variant": "The variant is listed in --pairs, but is not in the genotypes.",
    **donors.VARIANT_STATUSES,
    "too_few_carriers": "Too few donors carry the minor allele. The robust interaction test needs 3.",
    "no_information": "The variant does not vary among the informative donors, beyond what the covariates do.",
}
STATUSES = GENE_STATUSES | VARIANT_STATUSES
STATUS_TABLE = StatusTable(STATUSES)
