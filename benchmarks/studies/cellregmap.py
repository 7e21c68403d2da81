"""CellRegMap: Figs. 3.25 to 3.28 of the thesis, and its power beside the default's at equal false positives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.cluster.vq import kmeans2

import jaxgen
from jaxgen.eqtl.simulation import Simulation
from studies.panels import Figures, Panel, build_qq_panel, sweep_parameter, time_warm_call

LEVEL = 0.01
MODELS = ("cellregmap", "single-env", "robust")


def run_model(simulation: Simulation, model: str, context: Any) -> pd.DataFrame:
    """The model "association" is CellRegMap's test of a persistent effect."""
    adata, genotypes, annotation, _ = simulation
    test, model = (
        (jaxgen.eqtl.association, "cellregmap")
        if model == "association"
        else (jaxgen.eqtl.interaction, model)
    )
    options = {"annotation": annotation, "donor": "donor", "context": context, "size_factor": "size"}
    return test(adata, genotypes, model=model, **options, as_given=True, quiet=True).pairs


@dataclass(frozen=True)
class SimulationStudy:
    donors: int = 50
    cells: int = 100
    genes: int = 500
    contexts: tuple[int, ...] = (2, 10, 20)
    fractions: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)
    clusters: tuple[int, ...] = (4, 12, 24)
    null_draws: int = 8
    scales: tuple[float, ...] = (0.5, 1, 1.5)

    @cached_property
    def background(self) -> AnnData:
        sizes = {
            "donors": self.donors,
            "cells": self.cells,
            "genes": self.genes,
            "contexts": self.contexts[-1],
        }
        adata = jaxgen.eqtl.simulate(**sizes, variants=1, affected=0).adata
        adata.obs["size"] = adata.X.sum(1)
        return adata

    def get_context(self, n: int | None = None) -> np.ndarray:
        return self.background.obsm["X_context"][:, : n or self.contexts[len(self.contexts) // 2]]

    def plant_effects(self, causal_count: int | None = None, **settings: Any) -> Simulation:
        settings = {"variance": 0.025, "scheme": "poisson", "seed": 1} | settings
        simulation = jaxgen.eqtl.simulate(
            self.background, context=self.get_context(causal_count), variants=1, affected=1, **settings
        )
        if settings["scheme"] == "poisson":  # which adds 1 to every mean
            simulation.adata.obs["size"] += self.genes
        return simulation

    def compute_p_values(
        self, simulation: Simulation, models: Any, tested: int | None = None
    ) -> pd.DataFrame:
        return pd.DataFrame(
            {model: run_model(simulation, model, self.get_context(tested)).pval_nominal for model in models}
        )

    def measure_calibration(self) -> Iterator[Panel]:
        models = *MODELS, "structlmm", "multi-env"
        yield build_qq_panel(
            "no effect", dict(self.compute_p_values(self.plant_effects(variance=0), [*models, "association"]))
        )
        yield build_qq_panel(
            "persistent effects", dict(self.compute_p_values(self.plant_effects(rho=0), models))
        )
        max_contexts = self.contexts[-1]
        yield build_qq_panel(
            f"no effect, {max_contexts} contexts",
            dict(self.compute_p_values(self.plant_effects(variance=0), [*MODELS, "multi-env"], max_contexts)),
        )

    def measure_power(self) -> Iterator[Panel]:
        def measure_point(models: Any, tested: int | None = None, **settings: Any) -> pd.Series:
            return (self.compute_p_values(self.plant_effects(**settings), models, tested) < LEVEL).mean()

        max_contexts = self.contexts[-1]
        y = f"power at {LEVEL}"
        yield sweep_parameter(
            "fraction of interactions",
            "ρ",
            y,
            self.fractions,
            lambda x: measure_point([*MODELS, "association"], rho=x),
        )
        yield sweep_parameter(
            f"{max_contexts} tested",
            "contexts that act",
            y,
            self.contexts,
            lambda n: measure_point(MODELS, max_contexts, causal_count=n),
        )
        yield sweep_parameter(
            f"{max_contexts} act",
            "contexts tested",
            y,
            self.contexts,
            lambda n: measure_point(MODELS, n, causal_count=max_contexts),
        )

    def measure_power_at_equal_errors(self, scheme: str) -> Panel:
        """Each model's threshold is the one that lets through 1% of the persistent effects."""
        nulls = (self.plant_effects(rho=0, scheme=scheme, seed=2 + i) for i in range(self.null_draws))
        thresholds = pd.concat(self.compute_p_values(null, MODELS) for null in nulls).quantile(LEVEL)

        def measure_point(rho: float) -> pd.Series:
            return (
                self.compute_p_values(self.plant_effects(rho=rho, scheme=scheme), MODELS) < thresholds
            ).mean()

        return sweep_parameter(
            f"--scheme {scheme}", "ρ", "power at 1% false positives", self.fractions, measure_point
        )

    def compare_clusters(self) -> Panel:
        max_contexts = self.contexts[-1]
        simulation = self.plant_effects(max_contexts, rho=1)

        def count_hits(context: Any) -> int:
            p = run_model(simulation, "cellregmap", context).pval_nominal.to_numpy()
            return (jaxgen.stats.benjamini_hochberg(p) < 0.1).sum()

        def measure_point(n: int) -> dict[str, int]:
            clusters = kmeans2(self.get_context(max_contexts), n, minit="++", rng=0)[1].astype(str)
            return {
                "continuous": count_hits(self.get_context(max_contexts)),
                "clusters": count_hits(clusters),
            }

        return sweep_parameter(
            f"of {self.genes} eQTL", "clusters", "found at 10% FDR", self.clusters, measure_point
        )

    def stratify_genes(self) -> Iterator[Panel]:
        simulation = self.plant_effects()
        counts = self.background.to_df()
        strength = -np.log10(self.compute_p_values(simulation, ["cellregmap", "association"]))
        frequency = simulation.genotypes.mean() / 2
        traits = {
            "mean count": counts.mean(),
            "variance": counts.var(),
            "MAF": np.minimum(frequency, 1 - frequency),
        }
        for name, values in traits.items():
            quintiles = pd.qcut(values.rank(method="first").to_numpy(), 5, labels=False) + 1
            yield Panel(name, "quintile", "median −log₁₀ p", strength.groupby(quintiles).median())

    def measure_runtimes(self) -> Iterator[Panel]:
        default_sizes = {
            "donors": 2 * self.donors,
            "cells": 2 * self.donors * self.cells,
            "contexts": self.get_context().shape[1],
        }

        def measure_point(name: str, value: int) -> dict[str, float]:
            sizes = default_sizes | {name: value}
            sizes["cells"] //= sizes["donors"]
            simulation = jaxgen.eqtl.simulate(**sizes, genes=self.genes // 4, variants=1)
            simulation.adata.obs["size"] = 1.0
            calls = {
                model: partial(run_model, simulation, model, "X_context")
                for model in ("cellregmap", "association")
            }
            return {
                model: 1e3 * time_warm_call(call) / simulation.adata.n_vars for model, call in calls.items()
            }

        for name, value in default_sizes.items():
            yield sweep_parameter(
                name,
                name,
                "ms an eQTL, warm",
                [int(x * value) for x in self.scales],
                partial(measure_point, name),
            )


def generate_figures(quick: bool) -> Figures:
    study = SimulationStudy(20, 8, 16, (2,), (0, 1), (3,), 1, (0.5,)) if quick else SimulationStudy()
    yield "3-25a", study.measure_calibration()
    yield "3-25b", study.measure_power()
    yield "equal-errors", map(study.measure_power_at_equal_errors, ("poisson", "thin"))
    yield "3-26", [study.compare_clusters()]
    yield "3-27", study.stratify_genes()
    if not quick:  # each size compiles anew
        yield "3-28", study.measure_runtimes()
