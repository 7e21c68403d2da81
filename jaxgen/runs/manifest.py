"""The manifest, run.json: writing a call's arguments into it, and restoring them for a later command."""

import json
import os
import pathlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.runs.checksums import MANIFEST, compute_checksums

FORMAT_VERSION = 1
Manifest: TypeAlias = dict[str, Any]
"""The JSON content of run.json. docs/runs.md lists its keys."""

_IN_MEMORY = re.compile(r"\w+ (of shape \(.*\)|in memory)")


def create_manifest(
    command: str, arguments: Mapping[str, object], input_files: Mapping[str, list[pathlib.Path]]
) -> Manifest:
    """Describe a call.

    Args:
        command: Such as "eqtl interaction".
        arguments: Its options by name. Data in memory are recorded by type and shape, and never by content.
        input_files: The files that each argument names.

    Returns:
        The manifest, without checksums, versions and files, which only a run with an output directory has.
    """
    manifest: Manifest = {
        "command": command,
        "arguments": {name: _summarise_value(value) for name, value in arguments.items()},
        "input_arguments": {name: [*map(str, paths)] for name, paths in input_files.items()},
    }
    if any(not path.is_absolute() for paths in input_files.values() for path in paths):
        manifest["working_directory"] = str(pathlib.Path.cwd())
    return manifest


def read_manifest(directory: Path) -> Manifest:
    """Read the run.json of a finished run.

    Args:
        directory: The run directory, of this or any earlier release.

    Returns:
        Its manifest.

    Raises:
        InputError: If the file is absent or damaged, or has a later format.
    """
    path = pathlib.Path(directory, MANIFEST)
    with report_read_errors(path, "the manifest of a finished run"):
        manifest = json.loads(path.read_text("utf-8"))
        require_readable_format(manifest["format_version"], path)
        return manifest if "input_arguments" in manifest else _migrate_arguments(manifest)


def require_readable_format(version: int, source: Path) -> None:
    """Raise InputError if `version`, the format of the file `source`, is later than this release's."""
    if version > FORMAT_VERSION:
        raise InputError(f"its format version is {version}, from a later release. Upgrade jaxgen.", source)


def restore_arguments(manifest: Manifest, names: Iterable[str]) -> dict[str, Any]:
    """Return arguments of an earlier call, with paths that are valid in the current directory.

    Args:
        manifest: The call's manifest.
        names: The arguments to restore. Those that the call did not have are omitted.

    Raises:
        InputError: If one was data in memory, or names a file that is missing or has another checksum.
    """
    return {name: _restore_argument(manifest, name) for name in names if name in manifest["arguments"]}


def parse_subset(conditions: Iterable[str] | None) -> dict[str, list[str]] | None:
    """Convert `conditions` of the form COLUMN=VALUE to each column's values, or to None if there are none."""
    subset: dict[str, list[str]] = {}
    for condition in conditions or ():
        column, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"`subset` takes COLUMN=VALUE, such as cell_type=B, not {condition!r}.")
        subset.setdefault(column.strip(), []).append(value.strip())
    return subset or None


def _restore_argument(manifest: Manifest, name: str) -> object:
    value = manifest["arguments"][name]
    if isinstance(value, str) and _IN_MEMORY.fullmatch(value):
        raise InputError(
            f"`{manifest['command']}` was given `{name}` in memory ({value}), and a run directory stores no inputs. "
            "Pass that argument again, in Python. `finemap` takes it in `inputs`."
        )
    files = manifest["input_arguments"].get(name, [])
    if all(_has_checksum(pathlib.Path(file), manifest["inputs"].get(file)) for file in files):
        return value
    base = pathlib.Path(manifest.get("working_directory", ""))
    for file in files:
        if not _has_checksum(path := base / file, manifest["inputs"].get(file)):
            problem = "has changed (its SHA-256 differs)" if path.exists() else "is missing"
            raise InputError(f"this input of `{manifest['command']}` {problem}. Restore it.", path)
    return [base / path for path in value] if isinstance(value, list) else base / value


def _has_checksum(path: pathlib.Path, checksum: str | None) -> bool:
    return checksum in compute_checksums([path]).values()


def _migrate_arguments(manifest: Manifest) -> Manifest:
    """Convert a manifest of release 0.4.0 or earlier, which holds the command line's arguments as they were typed."""
    arguments = manifest.setdefault("arguments", {})
    if "expr" in arguments:
        arguments["counts"] = arguments.pop("expr")
    if isinstance(arguments.get("subset"), list):
        arguments["subset"] = parse_subset(arguments["subset"])
    manifest["input_arguments"] = {}
    for name, value in arguments.items():
        prefixes = tuple(x for x in (value if isinstance(value, list) else [value]) if isinstance(x, str))
        if files := [file for file in manifest.get("inputs", ()) if file.startswith(prefixes)]:
            manifest["input_arguments"][name] = files
    return manifest


def _summarise_value(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _summarise_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [*map(_summarise_value, value)]
    if hasattr(value, "shape") and not callable(value):
        return f"{type(value).__name__} of shape {value.shape}"
    return f"{getattr(value, '__name__', type(value).__name__).strip('<>')} in memory"
