"""The peers' seconds for the jobs of `every_command.py`, on the simulation in the current directory."""

from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

import allelic_speed
import eqtl_speed
import livi_speed
import numpy as np
import pathways_speed
import states_quality

import jaxgen

EPOCHS = 5


def time_peer(command: str, python: Path | None) -> float:
    """Return the peer's seconds for `command`, or NaN if `python` is None or the peer has no such job."""
    counts = Path("counts.h5ad")
    match python and command:
        case "allelic screen":
            options = {"state": "X_state", "donor": "donor", "base_rate": 0.5}
            tests = "het", "hom", "joint"
            return sum(
                allelic_speed.compare_with_scdali(python, counts, options | {"tests": x})[0] for x in tests
            )
        case "eqtl interaction" | "eqtl association":
            return eqtl_speed.compare_with_peer(python, Path.cwd(), command.split()[1], "genotypes.tsv")[0]
        case "states fit":
            adata = jaxgen.io.read_counts(counts)
            options = {
                "model": "scvi",
                "seed": 0,
                "held_out": np.arange(adata.n_obs) % 10 == 0,
                "epochs": EPOCHS,
            }
            return states_quality.run_scvi(python, adata, **options)["seconds"]
        case "livi fit":
            adata = jaxgen.io.read_counts(counts)
            with suppress(CalledProcessError):  # its training can end in NaN
                return livi_speed.time_peer(python, adata, latent=40, hidden=[256], epochs=EPOCHS)
        case "pathways fit":
            return pathways_speed.run_slalom(python, Path("expression.h5ad"), Path("sets.gmt"))["seconds"]
    return np.nan
