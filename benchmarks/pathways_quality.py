"""The accuracy of f-scLVM on its simulations: active sets, annotation errors, and states under dropout."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from timing import print_row

import jaxgen

METHODS = ("f-scLVM", "PCA")
# The noise model of each study, and the keywords of its simulation.
STUDIES = {
    "correct sets": ("gaussian", {}),
    "10% missing and 10% spurious": ("gaussian", {"missing": 0.1, "spurious": 0.1}),
    "dropout, gaussian": ("gaussian", {"dropout": 4.0}),
    "dropout, hurdle": ("hurdle", {"dropout": 4.0}),
}


class Trial(NamedTuple):
    """One simulation and its fit.

    Attributes:
        sets: For each set: whether it is active, each method's score, and its states' correlation with the truth.
        weights: The result of `select_active_weights`.
    """

    sets: pd.DataFrame
    weights: pd.DataFrame

    def compute_set_aucs(self) -> dict[str, float]:
        """Return each method's AUC for identifying the active sets."""
        return {method: compute_auc(self.sets[method], self.sets.active) for method in METHODS}

    def compute_refinement_aucs(self) -> dict[str, float]:
        """Return the AUC of the inclusion probability for true membership, outside and inside the annotation."""
        groups = {
            "added": self.weights[~self.weights.annotated],
            "removed": self.weights[self.weights.annotated],
        }
        return {name: compute_auc(group.inclusion, group.member) for name, group in groups.items()}


def compute_auc(scores: ArrayLike, is_positive: ArrayLike) -> float:
    """Return the area under the ROC curve."""
    positives = np.asarray(scores)[np.asarray(is_positive)]
    negatives = np.asarray(scores)[~np.asarray(is_positive)]
    return stats.mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives)


def select_active_weights(model: jaxgen.pathways.Model, truth: pd.DataFrame) -> pd.DataFrame:
    """Return the weights of the truly active sets, with the column `member`: whether a set truly has the gene."""
    weights = model.weights
    weights = weights[weights.factor.isin(truth.factor[truth.active])]
    weights = weights.merge(truth[["factor", "gene", "member"]], how="left")
    return weights.assign(member=weights.member.eq(True))


def run_trial(seed: int, settings: Mapping[str, Any], noise: str = "gaussian") -> Trial:
    """Simulate with the keywords `settings`, and score the sets by f-scLVM under `noise` and by PCA."""
    adata, gene_sets, truth = jaxgen.pathways.simulate(seed=seed, **settings)
    model = jaxgen.pathways.fit(adata, gene_sets, noise=noise, min_genes=10, quiet=True)
    centred = adata.to_df() - adata.to_df().mean()
    sets = truth.groupby("factor")[["active"]].first()
    spectra = [np.linalg.svd(centred[gene_sets[name]], compute_uv=False) ** 2 for name in sets.index]
    sets["f-scLVM"] = model.factors.set_index("factor").relevance
    sets["PCA"] = [variances[0] / variances.sum() for variances in spectra]
    sets["states"] = model.states.corrwith(adata.obsm["X_state"]).abs()
    return Trial(sets.fillna(0), select_active_weights(model, truth))


def measure_accuracy(seed: int, settings: Mapping[str, float], noise: str) -> dict[str, float]:
    """Return the metrics of one trial with 3 to 10 active sets."""
    trial = run_trial(seed, {"active": 3 + seed % 8, **settings}, noise)
    metrics = trial.compute_set_aucs() | {"states": trial.sets.states[trial.sets.active].mean()}
    return metrics | (trial.compute_refinement_aucs() if "missing" in settings else {})


def main() -> None:
    for name, (noise, settings) in STUDIES.items():
        seeds = range(4 if settings else 20)
        medians = pd.DataFrame([measure_accuracy(seed, settings, noise) for seed in seeds]).median()
        print_row(name, *(f"{metric} {value:.3f}" for metric, value in medians.items()))


if __name__ == "__main__":
    main()
