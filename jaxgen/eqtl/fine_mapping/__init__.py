"""`eqtl finemap`: from the hits of a screen to credible sets of causal variants."""
