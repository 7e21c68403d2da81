"""LIVI's power, calibration and loadings on its simulation, beside the published recipe and the baseline."""

import argparse
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import optimize, sparse, stats
from scipy.cluster.vq import kmeans2
from timing import print_row

import jaxgen
from jaxgen.livi.columns import EFFECTS

Keywords: TypeAlias = Mapping[str, object]

NULL_VARIANT_COUNT = 10_000
LEVELS = (0.05, 0.01)
CLUSTER_COUNT = 5
PUBLISHED = {"hidden": [256, 256], "learning_rate": 8e-4, "adversary": 300, "refit": False, "epochs": 60}
METHODS = {"default": {}, "published": PUBLISHED, "baseline": None}
WEAK = {"variance": 0.003}
# Each study: the settings of its simulations, and its methods.
STUDIES = {
    "table": ([{}], METHODS),
    "states": ([{"discrete": 0.0}, {"discrete": 0.9}], METHODS),
    "weak": ([WEAK, WEAK | {"density": 1.0}], METHODS),
    "adversary": ([WEAK], {f"weight {x}": PUBLISHED | {"adversary": x} for x in (0, 100)}),
    "choices": (
        [{"variance": 0.0005}],
        {
            "default": {},
            "no refit": {"refit": False},
            "weight 25": {"adversary": 25},
            "weight 300": {"adversary": 300},
        },
    ),
}


def compute_mcc(loadings: pd.DataFrame, truth: pd.DataFrame | np.ndarray) -> float:
    """Return the mean absolute correlation of the columns, under the best pairing of factors."""
    r = np.abs(np.corrcoef(loadings.T, truth.T)[: loadings.shape[1], loadings.shape[1] :])
    return r[optimize.linear_sum_assignment(r, maximize=True)].mean()


def compute_cluster_p_values(
    states: pd.DataFrame, donors: pd.Series, genotypes: pd.DataFrame, seed: int
) -> np.ndarray:
    """Test the donors' mean states within each k-means cluster. Return variants by clusters and factors."""
    p_values = []
    for _, cells in states.groupby(kmeans2(states, CLUSTER_COUNT, 30, minit="++", rng=seed)[1]):
        means = cells.groupby(donors.astype(str)).mean()
        if (n := len(means)) > 10:
            r = stats.zscore(genotypes.loc[means.index].to_numpy()).T @ stats.zscore(means.to_numpy()) / n
            p_values.append(2 * stats.t.sf(np.abs(r) * np.sqrt((n - 2) / (1 - r**2)), n - 2))
    return np.hstack(p_values)


class Trial(NamedTuple):
    tests: dict[str, np.ndarray]
    """p-values, with a row for each variant: for each effect, and of the "clusters" of the states."""
    truth: pd.DataFrame
    mcc: float

    def compute_power(self, effect: str, test: str | None = None) -> float:
        """Return the fraction of variants whose smallest p, Bonferroni-adjusted, is below 0.05."""
        p = self.tests[test or effect][self.truth.effect == effect]
        return np.mean(p.min(1) * p.shape[1] < 0.05)


def run_trial(settings: Keywords, options: Keywords | None, seed: int, overrides: Keywords) -> Trial:
    """Simulate with `settings`, and fit LIVI with `options` or the baseline with None. Both take `overrides`."""
    adata, genotypes, truth, loadings = jaxgen.livi.simulate(
        **settings, controls=NULL_VARIANT_COUNT, seed=seed
    )
    overrides = {**overrides, "latent": loadings.shape[1], "seed": seed, "quiet": True}
    if options is None:
        model = jaxgen.states.fit(adata, "ldvae", hidden=[256], **overrides)
    else:
        model = jaxgen.livi.fit(adata, "donor", **{**options, **overrides})
    tests = dict.fromkeys(
        [*EFFECTS, "clusters"], compute_cluster_p_values(model.states, adata.obs.donor, genotypes, seed)
    )
    if options is not None:
        pairs = jaxgen.livi.associate(model, genotypes, quiet=True).pairs
        tests |= {
            name: x.to_numpy().reshape(len(truth), -1) for name, x in pairs.pval_nominal.groupby(pairs.effect)
        }
    return Trial(tests, truth, compute_mcc(model.loadings, loadings))


def measure_trial(settings: Keywords, options: Keywords | None, seed: int) -> dict[str, float]:
    trial = run_trial(settings, options, seed, {})
    row = {effect: trial.compute_power(effect) for effect in EFFECTS}
    for effect, level in product(EFFECTS, LEVELS):
        row[f"{effect} {level}"] = np.mean(trial.tests[effect][trial.truth.effect == "none"] < level) / level
    return row | {"MCC": trial.mcc}


def plant_effect(adata: AnnData, effect: float, seed: int) -> tuple[AnnData, pd.DataFrame]:
    """Return counts and random genotypes, whose first variant has the log fold change `effect` on 50 genes."""
    rng = np.random.default_rng(seed)
    donors = adata.obs.donor.astype("category").cat
    counts = adata.X.toarray()
    dosages = jaxgen.sim.draw_dosages(len(donors.categories), 1 + NULL_VARIANT_COUNT, rng, maf=0.3)
    genes = rng.choice(np.flatnonzero(counts.mean(0) > 0.1), 50, replace=False)
    effects = np.outer(effect * (dosages[0] - 1)[donors.codes], np.ones(len(genes)))
    counts[:, genes] = jaxgen.sim.thin_counts(counts[:, genes], effects, rng)
    return AnnData(sparse.csr_array(counts), adata.obs, adata.var), pd.DataFrame(dosages.T, donors.categories)


def measure_planted(path: Path, effect: float, seed: int) -> dict[str, float]:
    adata, genotypes = plant_effect(jaxgen.io.read_counts(path), effect, seed)
    result = jaxgen.livi.associate(
        jaxgen.livi.fit(adata, "donor", seed=seed, quiet=True), genotypes, quiet=True
    )
    null_p_values = result.pairs.pval_nominal[result.pairs.variant_id != "0"]
    ranks = result.variants.pval_persistent.rank()
    rates = {
        str(level): (null_p_values < level).sum() / null_p_values.count() / level
        for level in (*LEVELS, 0.001)
    }
    return {"ranks first": ranks[0] == 1, "−log₁₀ p": -np.log10(result.variants.pval_persistent[0]), **rates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"some of {', '.join(STUDIES)}")
    parser.add_argument(
        "--counts", type=Path, help="an .h5ad of real counts with obs donor, to plant an effect in"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=range(11, 16))
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool:
        jobs = {
            f"{settings} | {name}": (measure_trial, settings, options)
            for study in args.studies
            for settings, (name, options) in product(STUDIES[study][0], STUDIES[study][1].items())
        }
        jobs |= {f"real counts | {x}": (measure_planted, args.counts, x) for x in (0.2, 0.4) if args.counts}
        futures = {name: [pool.submit(*job, seed) for seed in args.seeds] for name, job in jobs.items()}
        for name, runs in futures.items():
            print_row(
                name,
                *(
                    f"{key} {value:.2f}"
                    for key, value in pd.DataFrame([x.result() for x in runs]).mean().items()
                ),
            )


if __name__ == "__main__":
    main()
