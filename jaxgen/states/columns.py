"""The columns of cells.tsv."""

COLUMNS = {
    "size_factor": "The cell's library size; under atac, the posterior mean of its number of reads.",
    "latent_time": "With --time: the cell's position among the time labels, in standard deviations of their noise.",
    "held_out": "Whether the cell was excluded from training, to measure the held-out ELBO.",
    "umap1": "With scanpy: the first coordinate of a UMAP of the states.",
    "umap2": "The second.",
    "leiden": "With scanpy: the cell's Leiden cluster.",
}
