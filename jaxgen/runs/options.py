"""The base class of a command's options, which declares the options that may name input files."""

import dataclasses
import os
import pathlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from jaxgen import io
from jaxgen.io.formats import Path
from jaxgen.runs.checksums import MANIFEST

FileLister = Callable[[Any], Iterable[pathlib.Path]]
"""Maps the value of an option to the files that it may name. They need not exist."""


def list_table_file(value: object) -> list[pathlib.Path]:
    """Return `value` if it is a path. A `str` that names a directory is a column: `state="time", out="time"`."""
    is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and not os.path.isdir(value))  # noqa: PTH112
    return [pathlib.Path(str(value))] if is_path else []


def list_genotype_files(value: object) -> list[pathlib.Path]:
    """Return the files behind a path, a PLINK prefix, a glob pattern or a list of those."""
    return [pathlib.Path(str(file)) for file in io.list_genotype_files(value)]


def list_kinship_files(value: object) -> list[pathlib.Path]:
    """Return the files behind a path or prefix, and none for "auto", "none" or a table."""
    is_path = isinstance(value, str | os.PathLike) and str(value).strip().lower() not in ("auto", "none")
    return io.list_kinship_files(str(value)) if is_path else []


def list_run_files(value: Path, names: Iterable[str]) -> list[pathlib.Path]:
    """Return the manifest of the run directory `value`, and its results with these `names`."""
    return [pathlib.Path(value, name) for name in (MANIFEST, *names)]


def declare_input(list_files: FileLister = list_table_file, *, default: object = None) -> Any:
    """Return the dataclass field of an option that may name input files.

    Args:
        list_files: Maps the option's value to those files.
        default: The option's default.
    """
    return dataclasses.field(default=default, metadata={"list_files": list_files})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments that determine a command's result. The manifest records them, and a checkpoint hashes them."""

    def list_input_files(self) -> dict[str, list[pathlib.Path]]:
        """Return the existing files and directories that each option names, for the options that name any."""
        candidates = {
            field.name: field.metadata["list_files"](getattr(self, field.name))
            for field in dataclasses.fields(self)
            if "list_files" in field.metadata
        }
        files = {name: [x for x in paths if os.access(x, os.R_OK)] for name, paths in candidates.items()}
        return {name: paths for name, paths in files.items() if paths}

    def list_unset_options(self) -> list[str]:
        """Return the names of the options that have their default value."""
        return [
            field.name
            for field in dataclasses.fields(self)
            if type(value := getattr(self, field.name)) is type(field.default) and value == field.default
        ]
