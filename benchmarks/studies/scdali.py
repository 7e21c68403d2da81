"""scDALI: Figs. 3.9 to 3.12 of the thesis."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

import jaxgen
from studies.panels import Figures, Panel, build_qq_panel, sweep_parameter, time_warm_call


@np.errstate(divide="ignore", invalid="ignore")  # a sparse feature may have no variance within clusters
def run_linear_tests(adata: AnnData) -> dict[str, np.ndarray]:
    """Return the p-values of ANOVA and of the likelihood ratio test, for the covered cells' rates by cluster."""
    membership = pd.get_dummies(adata.obs.cluster, dtype=float).to_numpy().T
    inverse_total = adata.X.astype(float)
    inverse_total.data = 1 / inverse_total.data
    rates = adata.layers["allele1"].multiply(inverse_total)
    cells = membership @ (adata.X > 0)
    sums = membership @ rates
    n = cells.sum(0)
    groups = (cells > 0).sum(0)
    squares = rates.power(2).sum(0)
    within = squares - (sums**2 / cells.clip(1)).sum(0)
    total = squares - sums.sum(0) ** 2 / n
    ratio = (total - within) / (groups - 1) / (within / (n - groups))
    return {
        "ANOVA": stats.f.sf(ratio, groups - 1, n - groups),
        "OLS-LRT": stats.chi2.sf(n * np.log(total / within), groups - 1),
    }


def run_screen(
    adata: AnnData, tests: str = "het", state: str = "X_state", **options: Any
) -> dict[str, pd.Series]:
    table = jaxgen.allelic.screen(adata, state, tests=tests, base_rate=0.5, **options, quiet=True)
    return {test.title(): table[f"p_{test}"] for test in tests.split(",")}


def compute_power(tests: Mapping[str, np.ndarray | pd.Series]) -> dict[str, float]:
    return {name: np.mean(p < 0.05) for name, p in tests.items()}


@dataclass(frozen=True)
class AllelicStudy:
    """The grids of the simulations."""

    cells: tuple[int, ...] = (250, 1000, 5000)
    features: int = 1000
    clusters: tuple[int, ...] = (5, 12, 24)
    dispersions: tuple[float, ...] = (2, 5)
    variances: tuple[float, ...] = (0.01, 0.05, 0.1)
    fractions: tuple[float, ...] = (0, 0.2, 0.4, 0.6, 0.8, 1)
    covered: tuple[int, ...] = (250, 1000, 4000)

    def simulate_counts(self, **settings: Any) -> AnnData:
        sizes = {"cells": self.cells[-1], "features": self.features, "clusters": self.clusters[-1]}
        return jaxgen.allelic.simulate(**sizes | {"affected": 1, "dispersion": 2, "depth": 2} | settings)

    def iter_calibration_panels(self) -> Iterator[Panel]:
        for theta in self.dispersions:
            yield build_qq_panel(
                f"no imbalance, θ = {theta}",
                run_screen(self.simulate_counts(variance=0, dispersion=theta), "hom,joint"),
            )
            adata = self.simulate_counts(variance=0.1, rho=0, dispersion=theta)
            baselines = {
                "Het, binomial": run_screen(adata, likelihood="binomial")["Het"],
                "ANOVA": run_linear_tests(adata)["ANOVA"],
            }
            yield build_qq_panel(f"homogeneous imbalance, θ = {theta}", run_screen(adata) | baselines)

    def compute_inflation(self, cells: int, clusters: int) -> dict[str, float]:
        adata = self.simulate_counts(cells=cells, clusters=clusters, variance=0.05, rho=0)
        tests = run_screen(adata, state="cluster") | run_linear_tests(adata)
        return {name: np.log(np.nanmedian(p)) / np.log(0.5) for name, p in tests.items()}

    def compute_power_by_rho(self, variance: float, theta: float, rho: float) -> dict[str, float]:
        return compute_power(
            run_screen(self.simulate_counts(variance=variance, dispersion=theta, rho=rho), "het,hom,joint")
        )

    def compute_power_by_discreteness(
        self, variance: float, theta: float, discrete: float
    ) -> dict[str, float]:
        adata = self.simulate_counts(variance=variance, dispersion=theta, rho=1, discrete=discrete)
        return compute_power(run_screen(adata) | {"ANOVA": run_linear_tests(adata)["ANOVA"]})

    def iter_power_panels(
        self, measure: Callable[[float, float, float], dict[str, float]], x_label: str
    ) -> Iterator[Panel]:
        for theta, variance in product(self.dispersions, self.variances):
            title = f"σ² = {variance}, θ = {theta}"
            yield sweep_parameter(
                title, x_label, "power at 0.05", self.fractions, partial(measure, variance, theta)
            )

    def time_het(self, covered: int) -> dict[str, float]:
        adata = self.simulate_counts(cells=2 * covered, features=10 * self.features, coverage=0.5)
        return {"Het": time_warm_call(partial(run_screen, adata))}


def generate_figures(quick: bool) -> Figures:
    study = AllelicStudy((200,), 30, (8,), (2,), (0.1,), (0, 1), (100,)) if quick else AllelicStudy()
    yield "3-9", study.iter_calibration_panels()
    yield (
        "3-10",
        (
            sweep_parameter(
                f"{n:,} cells", "clusters", "inflation", study.clusters, partial(study.compute_inflation, n)
            )
            for n in study.cells
        ),
    )
    yield "3-11a", study.iter_power_panels(study.compute_power_by_rho, "ρ, the heterogeneous fraction")
    yield "3-11b", study.iter_power_panels(study.compute_power_by_discreteness, "η, the discrete fraction")
    title = f"{10 * study.features:,} features"
    yield (
        "3-12",
        [sweep_parameter(title, "covered cells", "seconds, warm", study.covered, study.time_het, log=True)],
    )
