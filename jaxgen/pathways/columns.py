"""The meaning of the columns of factors.tsv and weights.parquet."""

COLUMNS = {
    "kind": "annotated, for a gene set; dense or sparse, for an unannotated factor; or covariate.",
    "relevance": "The variance of the factor's weights among the genes that it regulates.",
    "n_genes": "The number of modelled genes in the set. For other kinds, the number that the factor regulates.",
    "n_added": "The number of genes outside the set with an inclusion probability above 0.5.",
    "n_removed": "The number of genes in the set with an inclusion probability of 0.5 or less.",
    "variance_explained": "The factor's fraction of the modelled variance, summed over the genes.",
    "active": "Whether the factor's mean states have a variance of at least 0.01. If not, they are set to 0.",
    "weight": "The posterior mean of the factor's effect on the gene.",
    "inclusion": "The posterior probability that this effect is not 0.",
    "annotated": "Whether the gene is in the set.",
}
