"""Choosing the report of a command, and the annotations of the cells that it shows."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from anndata import AnnData

import jaxgen
from jaxgen.errors import InputError, format_names

# The function of `jaxgen.report` for each command. It is imported on first use, with matplotlib.
_SCREEN_REPORTS = {
    "allelic screen": "allelic_screen",
    "allelic groups": "allelic_groups",
    "eqtl interaction": "eqtl_screen",
    "eqtl association": "eqtl_screen",
    "eqtl effects": "eqtl_effects",
    "eqtl variance": "eqtl_variance",
    "enrich": "enrichment",
    "eqtl finemap": "eqtl_finemap",
    "eqtl coloc": "eqtl_coloc",
    "livi associate": "livi_associations",
}
_FIT_REPORTS = {"states fit": "states", "livi fit": "livi_fit", "pathways fit": "pathways"}
_RATES_COMMAND = "allelic rates"


def has_report(command: str) -> bool:
    """Return whether `command` writes a report.html."""
    return command in (*_SCREEN_REPORTS, *_FIT_REPORTS, _RATES_COMMAND)


@dataclass
class CommandReporter:
    """The `engine.session.Reporter` of a `command`. `plot` has the obs columns and embeddings to show."""

    command: str
    plot: str | None = None
    _obs: pd.DataFrame | None = None
    _views: list[str] | None = None

    def set_cells(self, adata: AnnData) -> None:
        """Keep the annotations of `adata`, or raise InputError if it lacks any of `plot`."""
        self._obs = adata.obs
        if self.plot is None:
            return
        self._views = [name.strip() for name in self.plot.split(",")]
        embeddings = [key for key, matrix in adata.obsm.items() if matrix.shape[1:] == (2,)]
        available = [*(embeddings if self.command == _RATES_COMMAND else ()), *adata.obs]
        if absent := [name for name in self._views if name not in available]:
            raise InputError(
                f"`plot` takes any of {format_names(available, 40)}, not {format_names(absent)}."
            )

    def render_report(self, result: Any) -> str:
        """Return the HTML page of the command's `result`."""
        if self.command == _RATES_COMMAND:
            return jaxgen.report.allelic_rates(result, self._views)
        if self.command in _FIT_REPORTS:
            return getattr(jaxgen.report, _FIT_REPORTS[self.command])(result, self._obs, self._views)
        return getattr(jaxgen.report, _SCREEN_REPORTS[self.command])(result)
