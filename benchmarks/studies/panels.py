"""The result of a study: panels of curves."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

Value = TypeVar("Value")


class Panel(NamedTuple):
    title: str
    x: str
    y: str
    curves: pd.DataFrame
    """A column for each curve, by x."""
    diagonal: bool = False
    log: bool = False

    def draw_curves(self, ax: Axes) -> None:
        for name, curve in self.curves.items():
            ax.plot(curve, ".-", label=name, markersize=3 if len(curve) > 10 else 7)
        if self.diagonal:
            ax.axline((0, 0), slope=1, color="grey", linewidth=0.7)
        scale = "log" if self.log else "linear"
        ax.set(xlabel=self.x, ylabel=self.y, xscale=scale, yscale=scale)
        ax.set_title(self.title, size=10)
        ax.legend(fontsize=7)


Figures = Iterator[tuple[str, Iterable[Panel]]]


def sweep_parameter(
    title: str,
    x: str,
    y: str,
    values: Iterable[Value],
    measure: Callable[[Value], Mapping[str, float] | pd.Series],
    log: bool = False,
) -> Panel:
    """Return a panel whose curves have the heights `measure(value)` at each of the `values`."""
    return Panel(title, x, y, pd.DataFrame({value: measure(value) for value in values}).T, log=log)


def build_qq_panel(title: str, tests: Mapping[str, np.ndarray | pd.Series]) -> Panel:
    """Return a QQ plot with a curve for the p-values of each of the `tests`."""
    levels = np.geomspace(1, 1 / min(map(len, tests.values())), 25)
    curves = {name: -np.log10(np.nanquantile(p, levels).clip(1e-20)) for name, p in tests.items()}
    return Panel(
        title, "expected −log₁₀ p", "observed", pd.DataFrame(curves, -np.log10(levels)), diagonal=True
    )


def time_warm_call(call: Callable[[], object]) -> float:
    """Return the seconds of a second `call`, after a first one that compiles."""
    call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
