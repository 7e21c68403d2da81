"""LIVI's training beside PMBio/LIVI at the same sizes, and its tests beside their underlying matrix products."""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from timing import print_header, print_row, run_peer, time_call, to_csr_arrays

import jaxgen

SIZES = {"latent": 40, "hidden": [256, 256]}
EPOCHS = 30
PEER_EPOCHS = 3
FITS = {
    "training alone, as in the peer": {"refit": False},
    "with the refit": {},
    "with the adversary": {"adversary": 300, "refit": False},
}
DONOR_COUNT = 1000
VARIANT_COUNT = 100_000


def prepare_fit(options: dict[str, object]) -> Callable[[], object]:
    return partial(
        jaxgen.livi.fit, jaxgen.livi.simulate().adata, "donor", **SIZES, epochs=EPOCHS, **options, quiet=True
    )


def time_peer(python: Path | None, adata: AnnData, **options: object) -> float:
    peer = run_peer(
        python, "time_livi.py", **to_csr_arrays(adata.X), donors=adata.obs.donor.cat.codes, **options
    )
    return peer["seconds"] if peer else np.nan


def prepare_tests(options: dict[str, object]) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    adata = jaxgen.livi.simulate(cells=20 * DONOR_COUNT, donors=DONOR_COUNT, genes=60).adata
    model = jaxgen.livi.fit(adata, "donor", epochs=1, hidden=[8], refit=False, quiet=True)
    effects = rng.normal(size=(DONOR_COUNT, 4, model.spec.latent)).swapaxes(0, 1)
    model = replace(model, effects=jaxgen.livi.DonorEffects(*effects))
    donors = model.persistent.index
    table = pd.DataFrame(jaxgen.sim.draw_dosages(DONOR_COUNT, VARIANT_COUNT, rng).T, donors)
    kinship = pd.DataFrame(np.corrcoef(table.iloc[:, :2000]), donors, donors)
    return partial(
        jaxgen.livi.associate, model, jaxgen.io.read_genotypes(table), kinship=kinship, **options, quiet=True
    )


def time_matrix_products() -> float:
    """Time the rotation, and then each trait's products with the variants and with their squares."""
    rng = np.random.default_rng(0)
    variants, vectors, traits = (
        rng.random((n, DONOR_COUNT)) for n in (VARIANT_COUNT // 20, DONOR_COUNT, 2 * 80)
    )
    start = time.perf_counter()
    for _ in range(20):
        variants @ vectors @ traits.T
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import PMBio/LIVI's src")
    python = parser.parse_args().peer_python
    adata = jaxgen.livi.simulate().adata
    print_header(["Fit", "PMBio/LIVI", "jaxgen", "Ratio", "Memory"], python)
    for name, options in FITS.items():
        # The machine's speed drifts, so the peer is timed before and after each fit.
        before = time_peer(python, adata, **SIZES, epochs=PEER_EPOCHS)
        seconds, _, gigabytes = time_call(prepare_fit, options, repeats=1, warm=False)
        after = time_peer(python, adata, **SIZES, epochs=PEER_EPOCHS)
        peer_rate = 2 * adata.n_obs * PEER_EPOCHS / (before + after)
        jaxgen_rate = (adata.n_obs - adata.n_obs // 10) * EPOCHS / seconds
        print_row(
            name,
            f"{peer_rate:,.0f}",
            f"{jaxgen_rate:,.0f}",
            f"{jaxgen_rate / peer_rate:.1f}",
            f"{gigabytes:.2f} GB",
        )

    print()
    print_row("Tests", "Products", "jaxgen", "Ratio", "Warm", "Ratio", "Memory")
    print_row(*["---"] * 7)
    for name, options in {"all pairs kept": {}, "max_p = 0.001": {"max_p": 1e-3}}.items():
        *times, gigabytes = time_call(prepare_tests, options, repeats=1)
        product_seconds = time_matrix_products()
        print_row(
            name,
            f"{product_seconds:.1f} s",
            *(f"{x:.1f} s | {x / product_seconds:.1f}" for x in times),
            f"{gigabytes:.2f} GB",
        )


if __name__ == "__main__":
    main()
