"""Enrichment of gene sets among a screen's hits, or in a factor's loadings."""
