# susieR with its defaults on each gene. Arguments: a directory, this process's number, and the number of processes.
# The directory holds traits.tsv (genes by donors) and dosages.bin (int8: genes by variants by donors).
arguments <- commandArgs(TRUE)
directory <- arguments[1]
traits <- as.matrix(read.delim(file.path(directory, "traits.tsv"), header = FALSE))
path <- file.path(directory, "dosages.bin")
size <- file.size(path) / nrow(traits)
file <- file(path, "rb")
rows <- list()
for (gene in seq(as.integer(arguments[2]), nrow(traits), as.integer(arguments[3]))) {
  seek(file, (gene - 1) * size)
  dosages <- matrix(as.double(readBin(file, "integer", size, size = 1)), ncol(traits))
  sets <- suppressMessages(susieR::susie(dosages, traits[gene, ], L = 10))$sets$cs
  for (name in names(sets)) {
    rows[[length(rows) + 1]] <- data.frame(gene = gene - 1, credible_set = name, variant = sets[[name]] - 1)
  }
}
write.csv(do.call(rbind, rows), file.path(directory, paste0("sets", arguments[2], ".csv")), row.names = FALSE)
