"""A tensorQTL scan, from files to Parquet. Arguments: the mode, genotypes, expression, covariates and output prefix."""

import sys

import pandas as pd
import tensorqtl
from tensorqtl import cis, pgen, trans

mode, prefix, expression_path, covariate_path, output_prefix = sys.argv[1:]
expression, positions = tensorqtl.read_phenotype_bed(expression_path)
covariates = pd.read_table(covariate_path, index_col=0).T
reader = pgen.PgenReader(prefix)
genotypes = reader.load_genotypes()
options = {"covariates_df": covariates, "maf_threshold": 0.05, "verbose": False}
if mode == "nominal":
    cis.map_nominal(genotypes, reader.variant_df, expression, positions, output_prefix, **options)
elif mode == "permutations":
    genes = cis.map_cis(genotypes, reader.variant_df, expression, positions, nperm=1000, seed=0, **options)
    genes.reset_index().to_parquet(f"{output_prefix}.parquet")
else:
    pairs = trans.map_trans(genotypes, expression, pval_threshold=1e-5, **options)
    trans.filter_cis(pairs, positions, reader.variant_df, window=1_000_000).to_parquet(
        f"{output_prefix}.parquet"
    )
