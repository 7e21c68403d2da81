from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import jaxgen
import jaxgen.commands

WIDTH = 120
# The index of each causal variant in its gene's window, and its effect in the two cell types.
EFFECTS = {
    "gene0": {30: (0.5, 0.5), 90: (-0.4, -0.4)},
    "gene1": {60: (1.0, 1.0)},
    "gene2": {60: (0.8, 0.0)},
    "gene3": {60: (0.5, -0.5)},
}


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Poisson counts of 300 donors in two cell types, as files. `get_variant` returns the id of a gene and an index."""
    directory = tmp_path_factory.mktemp("study")
    adata, genotypes, annotation, _ = jaxgen.eqtl.simulate(
        donors=300, cells=12, genes=8, contexts=1, variants=WIDTH, linkage=0.98, affected=0
    )
    rng = np.random.default_rng(0)
    donors = adata.obs.donor.cat.codes.to_numpy()
    types = np.arange(adata.n_obs) % 2
    log_means = 0.15 * rng.normal(size=(300, adata.n_vars))[donors]
    for gene, effects in enumerate(EFFECTS.values()):
        for index, effect in effects.items():
            dosages = genotypes.iloc[:, gene * WIDTH + index].to_numpy()
            log_means[:, gene] += (dosages - dosages.mean())[donors] * np.array(effect)[types]
    adata.X = rng.poisson(np.exp(log_means)) * (adata.var_names != "gene7")
    adata.obs = adata.obs.assign(size=1.0, cell_type=pd.Categorical(np.array(["B", "<T>"])[types]))
    adata.obs["disease"] = pd.Categorical(np.where(donors % 2, "case", "control"))
    jaxgen.io.write_counts(adata, directory / "counts.h5ad")
    genotypes.to_csv(directory / "genotypes.tsv", sep="\t", index_label="donor")
    annotation.to_csv(directory / "genes.tsv", sep="\t", index=False)

    def run_screen(command, name, **options):
        inputs = {"adata": directory / "counts.h5ad", "genotypes": directory / "genotypes.tsv"}
        inputs |= {
            "annotation": directory / "genes.tsv",
            "donor": "donor",
            "size_factor": "size",
            "as_given": True,
        }
        inputs |= {"context": "none", "kinship": None, "genotype_pcs": 0}
        getattr(jaxgen.eqtl, command)(**inputs | options, out=directory / name, quiet=True)
        return directory / name

    def get_variant(gene, index):
        return genotypes.columns[adata.var_names.get_loc(gene) * WIDTH + index]

    return SimpleNamespace(
        adata=adata, genotypes=genotypes, directory=directory, run_screen=run_screen, get_variant=get_variant
    )


@pytest.fixture(scope="session")
def association_run(study):
    return study.run_screen("association", "association")


@pytest.fixture(scope="session")
def mapped_run(study, association_run):
    out = study.directory / "mapped"
    jaxgen.commands.run_command("eqtl finemap", {"run": association_run}, out=out, force=False, quiet=True)
    return out


@pytest.fixture(scope="session")
def interaction_result(study):
    run = study.run_screen("interaction", "interaction", context="cell_type")
    return jaxgen.eqtl.finemap(
        run, genes="gene1,gene2,gene3,gene4", out=study.directory / "slopes", quiet=True
    )


@pytest.fixture(scope="session")
def gwas(study):
    """It shares gene0's weaker signal and gene3's, and has others of its own near gene0 and gene1."""
    causal = {("gene0", 90): 8, ("gene0", 5): 14, ("gene1", 20): 9, ("gene3", 60): -9}
    return jaxgen.eqtl.simulate_gwas(study.genotypes, {study.get_variant(*x): z for x, z in causal.items()})
