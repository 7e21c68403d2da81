"""f-scLVM: Figs. 2 and 4a of its paper."""

from functools import cache, partial

import numpy as np
import pandas as pd
from pathways_quality import METHODS, Trial, run_trial

import jaxgen
from studies.panels import Figures, Panel, sweep_parameter, time_warm_call


def build_roc_panel(sets: pd.DataFrame) -> Panel:
    """Return each method's ROC curve for identifying the active ones among `sets`."""
    false_positive_rates = np.linspace(0, 1, 21)
    curves = {}
    for method in METHODS:
        thresholds = sets[method][~sets.active].quantile(1 - false_positive_rates)
        curves[method] = [(sets[method][sets.active] > threshold).mean() for threshold in thresholds]
    table = pd.DataFrame(curves, false_positive_rates)
    return Panel("a", "false-positive rate", "true-positive rate", table, diagonal=True)


def generate_figures(quick: bool) -> Figures:
    """Yield each figure's number and panels. With `quick`, use one seed, few genes and few settings."""
    seed_count = 1 if quick else 5
    gene_count = 300 if quick else 6000
    stride = 3 if quick else 1
    pooled_sets: list[pd.DataFrame] = []

    @cache
    def run_trials(**settings: float) -> list[Trial]:
        return [run_trial(seed, {"genes": gene_count, **settings}) for seed in range(seed_count)]

    def measure_set_aucs(parameter: str, value: float) -> pd.Series:
        trials = run_trials(**{parameter: value})
        pooled_sets.extend(trial.sets for trial in trials)
        return pd.DataFrame(trial.compute_set_aucs() for trial in trials).median()

    def measure_refinement_aucs(error_fraction: float) -> pd.Series:
        trials = run_trials(missing=error_fraction, spurious=error_fraction)
        return pd.DataFrame(trial.compute_refinement_aucs() for trial in trials).median()

    def measure_seconds(cell_count: int) -> dict[str, float]:
        adata, gene_sets, _ = jaxgen.pathways.simulate(cells=cell_count, genes=min(gene_count, 2000))
        return {
            "f-scLVM": time_warm_call(
                partial(jaxgen.pathways.fit, adata, gene_sets, min_genes=10, quiet=True)
            )
        }

    set_panels = [
        sweep_parameter(
            f"b: {parameter}", parameter, "median AUC", values[::stride], partial(measure_set_aucs, parameter)
        )
        for parameter, values in {"confounders": (0, 5, 10), "overlap": (0, 0.3, 0.7)}.items()
    ]
    error_fractions = (0.05, 0.1, 0.5)[::stride]
    refinement_panel = sweep_parameter(
        "c", "fraction of genes wrongly annotated", "median AUC", error_fractions, measure_refinement_aucs
    )
    yield "2", [build_roc_panel(pd.concat(pooled_sets)), *set_panels, refinement_panel]
    cell_counts = (100, 1000, 10_000, 100_000)[:: stride**2]
    yield (
        "4a",
        [sweep_parameter("2,000 genes", "cells", "seconds, warm", cell_counts, measure_seconds, log=True)],
    )
