"""Saved models: a directory with model.json, and arrays.npz with the network's arrays by key. No pickles."""

import json
import pathlib
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.runs.checkpoint import write_npz
from jaxgen.runs.checksums import MANIFEST
from jaxgen.runs.directory import Files, write_run
from jaxgen.runs.manifest import FORMAT_VERSION, Manifest, read_manifest, require_readable_format

Value = TypeVar("Value")

MODEL_FILES = ("model/model.json", "model/arrays.npz")


class FittedModel(ABC):
    """What the models of `states.fit`, `livi.fit` and `pathways.fit` share.

    Attributes:
        states: The fitted cells by the model's dimensions.
        history: The ELBO in the course of training.
        run: The manifest of the fit.
    """

    states: pd.DataFrame
    history: pd.DataFrame
    run: Manifest

    @abstractmethod
    def embed(self, adata: AnnData, *, layer: str | None = None) -> object:
        """Infer the states of any cells.

        Args:
            adata: Cells by features. Features are matched by name.
            layer: The layer of the counts, if not X.

        Returns:
            The cells' states; for LIVI, with the donors' embeddings.
        """

    @abstractmethod
    def get_output_files(self) -> Files:
        """Describe what `save` writes.

        Returns:
            For each file name, the text or a function that writes the file.
        """

    @abstractmethod
    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add the states, the loadings and the model's tables to `adata`, in place.

        Args:
            adata: Cells and features that the model lacks get NaN.
            key: Names the slots: `obsm[X_key]`, `varm[key_loadings]` and `uns[key]`. By default, the model's name.
        """

    def save(self, directory: Path, *, force: bool = False) -> None:
        """Write a run directory with the model, its tables and its manifest. The method's `load` opens it.

        Args:
            directory: The directory to create.
            force: Replace a finished run in `directory`.
        """
        provenance = {key: value for key, value in self.run.items() if key not in ("format_version", "files")}
        write_run(directory, self.get_output_files(), provenance, force=force)


def create_model_files(
    kind: str, description: Mapping[str, object], arrays: Mapping[str, np.ndarray]
) -> Files:
    """Return model.json with the `description` of a model of the method `kind`, and arrays.npz with its `arrays`."""
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **description}, indent=1)
    return dict(zip(MODEL_FILES, (text, partial(write_npz, arrays=arrays)), strict=True))


def list_model_files(model: object) -> list[pathlib.Path]:
    """Return the files that `read_model` may read for the path `model`, and none for a model in memory."""
    if not isinstance(model, str | pathlib.PurePath):
        return []
    return [pathlib.Path(model, name) for name in ("model", "model.json", "arrays.npz", MANIFEST)]


def add_key_prefix(prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """Return `values` with "`prefix`." before each key."""
    return {f"{prefix}.{key}": value for key, value in values.items()}


def select_key_prefix(prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """Return those `values` whose keys start with "`prefix`.", without it."""
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in values.items() if key.startswith(start)}


def read_model(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the description and the arrays of a model of the method `kind`, from a run or its `model` directory."""
    directory = pathlib.Path(path)
    directory = directory / "model" if (directory / "model").is_dir() else directory
    with report_read_errors(path, "a saved model", zipfile.BadZipFile):
        description = json.loads((directory / "model.json").read_text("utf-8"))
        require_readable_format(description.pop("format_version"), path)
        if (saved_kind := description.pop("kind")) != kind:
            raise InputError(f"this is a model of `jaxgen {saved_kind}`, not of `jaxgen {kind}`.", path)
        with np.load(directory / "arrays.npz", allow_pickle=False) as file:
            return description, dict(file)


def read_model_manifest(path: Path) -> Manifest:
    """Return the manifest of the run that wrote the model at `path`, or {} if it is absent or another run's."""
    directory = pathlib.Path(path).absolute()
    if directory.name == "model" and not (directory / "model").is_dir():
        directory = directory.parent
    if not (directory / MANIFEST).exists():
        return {}
    manifest = read_manifest(directory)
    return manifest if MODEL_FILES[0] in manifest.get("files", ()) else {}
