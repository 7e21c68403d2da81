# mashr's workflow for eQTL: patterns from the significant lead variants, and weights from random pairs.
# It reads {lead,random}_{slope,slope_se}.txt in the working directory, and writes mean.txt and lfsr.txt.
library(mashr)

read_estimates <- function(name, correlation = diag(1)) {
  slopes <- as.matrix(read.table(paste0(name, "_slope.txt"), na.strings = "nan"))
  errors <- as.matrix(read.table(paste0(name, "_slope_se.txt"), na.strings = "nan"))
  errors[is.na(slopes)] <- 10
  slopes[is.na(slopes)] <- 0
  mash_set_data(slopes, errors, V = if (nrow(correlation) > 1) correlation else diag(ncol(slopes)))
}

correlation <- estimate_null_correlation_simple(read_estimates("random"))
random <- read_estimates("random", correlation)
leads <- read_estimates("lead", correlation)
strong <- which(apply(abs(leads$Bhat / leads$Shat), 1, max) > 4)
learnt <- cov_ed(leads, cov_pca(leads, 3, subset = strong), subset = strong)
fit <- mash(random, Ulist = c(learnt, cov_canonical(random)), outputlevel = 1)
posterior <- mash(leads, g = get_fitted_g(fit), fixg = TRUE)
write.table(get_pm(posterior), "mean.txt", row.names = FALSE, col.names = FALSE)
write.table(get_lfsr(posterior), "lfsr.txt", row.names = FALSE, col.names = FALSE)
