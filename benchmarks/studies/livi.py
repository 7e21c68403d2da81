"""LIVI: Fig. 4.2 of the thesis, on a smaller cohort. livi_power.py has the full one."""

from collections.abc import Callable
from functools import cache, partial

from livi_power import PUBLISHED, Trial, run_trial

from studies.panels import Figures, build_qq_panel, sweep_parameter

SIZES = {"cells": 10_000, "genes": 300, "factors": 10, "causal": 10}
TINY = {"cells": 400, "donors": 20, "genes": 30, "factors": 3, "causal": 2}


def generate_figures(quick: bool) -> Figures:
    """Yield the figure's name and panels. With `quick`, each sweep has one value, on a tiny cohort."""

    @cache
    def get_trial(
        method: str, adversary: float = 300, discrete: float = 0.5, variance: float = 0.005
    ) -> Trial:
        settings = (TINY if quick else SIZES) | {"discrete": discrete, "variance": variance}
        options = {"default": {}, "published": PUBLISHED | {"adversary": adversary}, "baseline": None}[method]
        return run_trial(settings, options, 11, {"epochs": 2} if quick else {})

    def select_values(*values: float) -> list[float]:
        return sorted(values[-1:] if quick else values)

    def measure_adversary(weight: float) -> dict[str, float]:
        # The cache distinguishes an omitted argument from its default.
        trial = get_trial("published") if weight == 300 else get_trial("published", weight)
        return {
            "published": trial.compute_power("interaction"),
            "its states, by cluster": trial.compute_power("interaction", "clusters"),
        }

    def compare_methods(
        measure: Callable[[Trial], float], setting: str, default: float, value: float
    ) -> dict[str, float]:
        settings = {} if value == default else {setting: value}
        return {
            method: measure(get_trial(method, **settings)) for method in ("default", "published", "baseline")
        }

    p_values = get_trial("default").tests["interaction"]
    effects = get_trial("default").truth.effect
    samples = {
        "controls": p_values[effects == "none"][:2000].ravel(),
        "causal": p_values[effects == "interaction"].ravel(),
    }
    compare_power = partial(
        compare_methods, lambda trial: trial.compute_power("interaction"), "discrete", 0.5
    )
    compare_mcc = partial(compare_methods, lambda trial: trial.mcc, "variance", 0.005)
    panels = [
        sweep_parameter(
            "a",
            "the adversary's weight",
            "power for interactions",
            select_values(0, 30, 300),
            measure_adversary,
        ),
        build_qq_panel("b: default", samples),
        sweep_parameter(
            "c", "the discrete fraction", "power for interactions", select_values(0, 0.9, 0.5), compare_power
        ),
        sweep_parameter("d", "genetic variance", "MCC", select_values(0.05, 0.005), compare_mcc),
    ]
    yield "4-2", panels
