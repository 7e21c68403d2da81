"""One simulated study, from counts through cell states and eQTL to a colocalisation."""

import pathlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

import jaxgen
from jaxgen import io
from jaxgen.commands import run_command
from jaxgen.messages import logger, record_messages
from jaxgen.report.page import render_page
from jaxgen.runs.directory import REPORT, check_output_directory, write_run

_COHORT = {
    "donors": 200,
    "cells": 100,
    "genes": 80,
    "contexts": 2,
    "variants": 60,
    "linkage": 0.98,
    "cell_types": 3,
    "by": "cell_type",
    "specific": 0.7,
    "affected": 0.25,
    "variance": 0.3,
    "rho": 0.0,
}
# The GWAS shares the causal variants of this many of the strongest eQTL of single cell types.
_SHARED_COUNT = 2
_GWAS_Z = 9.0
_FDR = 0.05


class _Step(NamedTuple):
    name: str
    command: str
    summary: str


def run_demo(out: pathlib.Path, *, force: bool, quiet: bool) -> None:
    """Simulate a study in `out`/data, analyse it in further subdirectories, and link their reports on one page."""
    check_output_directory(out, [REPORT], force=force)
    steps = []
    with record_messages(quiet=quiet):
        for step in _run_steps(out, force):
            steps.append(step)
            logger.info(f"jaxgen {step.command}: {step.summary}")
        page = render_page("demo.html", steps=steps, run={}, left_out=None)
        write_run(out, {REPORT: page}, {"command": "demo"}, force=force)
        logger.info(f"Open {out / REPORT} in a browser.")


def _run_steps(out: pathlib.Path, force: bool) -> Iterator[_Step]:
    def run_step(name: str, command: str, **arguments: object) -> Any:
        return run_command(command, arguments, out=out / name, force=force, quiet=True)

    data = out / "data"
    simulation = run_step("data", "simulate eqtl", **_COHORT)
    truth = simulation.truth
    specific = truth[truth.group != "all"]
    totals = pd.Series(simulation.adata.X.sum(0), simulation.adata.var_names)
    strengths = specific.persistent**2 * specific.phenotype_id.map(totals)
    shared = specific.loc[strengths.nlargest(_SHARED_COUNT).index]
    gwas = jaxgen.eqtl.simulate_gwas(simulation.genotypes, dict.fromkeys(shared.variant_id, _GWAS_Z))
    write_run(data / "gwas", {"gwas.tsv": io.format_table(gwas)}, {"command": "demo"}, force=force)

    run_step("states", "states fit", counts=data / "counts.h5ad", model="pca", latent=4, umap=False)
    yield _Step("states", "states fit", f"4 principal components of {simulation.adata.n_obs:,} cells.")

    study = {"counts": data / "counts.h5ad", "genotypes": data / "genotypes.tsv", "donor": "donor"}
    study |= {"annotation": data / "annotation.tsv", "context": out / "states" / "states.tsv"}
    screen = run_step("cell-types", "eqtl association", **study, by="cell_type")
    yield _Step(
        "cell-types", "eqtl association --by cell_type", _compare_hits(screen.egenes, truth, "an eQTL")
    )

    screen = run_step("interaction", "eqtl interaction", **study)
    yield _Step(
        "interaction", "eqtl interaction", _compare_hits(screen.genes, specific, "an eQTL of one cell type")
    )

    sets = run_step("credible-sets", "eqtl finemap", run=out / "cell-types")
    covered_count = len(sets.credible_sets.merge(truth[["phenotype_id", "variant_id"]]))
    summary = f"{covered_count} of {len(sets.signals)} credible sets hold the causal variant."
    yield _Step("credible-sets", "eqtl finemap", summary)

    table = run_step("coloc", "eqtl coloc", run=out / "credible-sets", gwas=data / "gwas" / "gwas.tsv").coloc
    found, planted = (
        ", ".join(
            f"{row.phenotype_id} in {row.group}" for row in rows.sort_values("phenotype_id").itertuples()
        )
        for rows in (table[table.pp_h4 > 0.8], shared)
    )
    yield _Step(
        "coloc", "eqtl coloc", f"The GWAS colocalises with {found or 'no gene'}. The truth is {planted}."
    )


def _compare_hits(genes: pd.DataFrame, truth: pd.DataFrame, description: str) -> str:
    is_true = genes.phenotype_id[genes.qval < _FDR].isin(truth.phenotype_id)
    return (
        f"Found {is_true.sum()} of the {len(truth)} genes with {description}. Other hits: {(~is_true).sum()}."
    )
