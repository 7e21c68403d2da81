"""`eqtl coloc`: whether a fine-mapped signal and a GWAS signal share their causal variant."""
