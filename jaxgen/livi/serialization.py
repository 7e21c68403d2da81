"""The file format of a saved LIVI model. Its keys are explicit, so that attributes can be renamed."""

import pathlib

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.livi.donor_columns import DONORS_FILE
from jaxgen.livi.estimates import Estimates, build_factor_table
from jaxgen.livi.model import LIVI
from jaxgen.livi.networks import DEFAULT_LIKELIHOOD, Parts, Spec, build_network
from jaxgen.livi.refit import DonorEffects, Refit
from jaxgen.nn.weights import export_arrays, import_arrays
from jaxgen.runs.directory import Files
from jaxgen.runs.models import (
    add_key_prefix,
    create_model_files,
    read_model,
    read_model_manifest,
    select_key_prefix,
)

_KIND = "livi"
# Each table maps an attribute to its key.
_SPEC_KEYS = {
    "latent": "latent",
    "hidden": "hidden",
    "features": "features",
    "donor": "donor",
    "donors": "donors",
    "covariates": "covariates",
    "dominant_genes": "dominant_genes",
    "likelihood": "likelihood",
    "custom_parts": "own_parts",
}
_REFIT_KEYS = {
    "basis": "refit.basis",
    "reliability": "refit.reliability",
    "coefficients": "refit.coefficients",
    "variances": "refit.variances",
}
# These are written only if they differ from the default, so that release 0.4.0 can read a default model.
_OMITTED_SPEC_VALUES = {"likelihood": DEFAULT_LIKELIHOOD, "custom_parts": []}


def create_saved_files(estimates: Estimates, network: LIVI) -> Files:
    """Return model.json and arrays.npz of the model with these `estimates` and this `network`."""
    spec = estimates.spec
    description = {
        key: getattr(spec, name)
        for name, key in _SPEC_KEYS.items()
        if (name, getattr(spec, name)) not in _OMITTED_SPEC_VALUES.items()
    }
    arrays = add_key_prefix("network", export_arrays(network))
    if estimates.refit is not None:
        arrays |= {key: getattr(estimates.refit, name) for name, key in _REFIT_KEYS.items()}
    if "decoder" in spec.custom_parts:
        arrays["loadings"] = estimates.network_loadings
    arrays |= {
        "effects": _pack_effects(estimates.effects),
        "information": estimates.gene_information,
        "history": estimates.history.to_records(),
        "names": estimates.states.index.to_numpy(str),
        "states": estimates.states.to_numpy(),
        "owners": estimates.cell_donors.cat.codes.to_numpy(),
    }
    return create_model_files(_KIND, {"spec": description}, arrays)


def read_estimates(path: Path) -> tuple[Estimates, dict[str, np.ndarray]]:
    """Return the estimates of the model saved at `path`, and the arrays of its network by key."""
    description, arrays = read_model(path, _KIND)
    with report_read_errors(path, "a saved model"):
        attribute_names = {key: name for name, key in _SPEC_KEYS.items()}
        spec = Spec(**{attribute_names[key]: value for key, value in description["spec"].items()})
        network_arrays = select_key_prefix("network", arrays)
        has_refit = _REFIT_KEYS["basis"] in arrays
        has_custom_decoder = "decoder" in spec.custom_parts
        states = build_factor_table(arrays["states"], pd.Index(arrays["names"]), "cell")
        manifest = read_model_manifest(path)
        donors_path = pathlib.Path(path, DONORS_FILE)
        # A file that run.json does not list was left by an earlier fit.
        has_donors_file = donors_path.exists() and DONORS_FILE in manifest.get("files", [DONORS_FILE])
        estimates = Estimates(
            spec=spec,
            refit=Refit(**{name: arrays[key] for name, key in _REFIT_KEYS.items()}) if has_refit else None,
            effects=_unpack_effects(arrays["effects"]),
            network_loadings=arrays["loadings"]
            if has_custom_decoder
            else network_arrays["decoder.weight"][: spec.latent],
            gene_information=arrays["information"],
            states=states,
            cell_donors=pd.Series(
                pd.Categorical.from_codes(arrays["owners"], pd.Index(spec.donors)), states.index
            ),
            donor_columns=pd.read_parquet(donors_path) if has_donors_file else None,
            history=pd.DataFrame(arrays["history"]).set_index("epoch"),
            run=manifest,
        )
    return estimates, network_arrays


def restore_network(spec: Spec, parts: Parts, arrays: dict[str, np.ndarray], path: Path) -> LIVI:
    """Rebuild the network of `spec` with the user's `parts`, and fill it with the `arrays` saved at `path`."""
    if parts.names != spec.custom_parts:
        raise InputError(
            f"the model was fitted with the custom parts {spec.custom_parts}, but is loaded with {parts.names}. "
            "Give `jaxgen.livi.load` exactly those of the fit, in Python.",
            path,
        )
    with report_read_errors(path, "a saved model"):
        initial = build_network(spec, parts, np.random.default_rng(0))
        # Models of release 0.3.0 and earlier store no gene weights: their sizes are plain totals.
        return import_arrays(initial, {"gene_weights": np.asarray(initial.gene_weights)} | arrays)


def _pack_effects(effects: DonorEffects) -> np.ndarray:
    """Return the saved array: donors by (reported, total) by (u, v) by factors."""
    reported = np.stack([effects.interaction, effects.persistent], 1)
    total = np.stack([effects.total_interaction, effects.total_persistent], 1)
    return np.stack([reported, total], 1)


def _unpack_effects(array: np.ndarray) -> DonorEffects:
    return DonorEffects(
        interaction=array[:, 0, 0],
        persistent=array[:, 0, 1],
        total_interaction=array[:, 1, 0],
        total_persistent=array[:, 1, 1],
    )
