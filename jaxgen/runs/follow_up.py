"""Follow-up commands, which take a finished run in place of the inputs and options that it had."""

import pathlib
from collections.abc import Collection
from dataclasses import replace
from typing import TypeVar

from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.runs.checksums import MANIFEST, UNFINISHED
from jaxgen.runs.counts_file import CountsFile, CountsSource
from jaxgen.runs.manifest import Manifest, read_manifest, restore_arguments
from jaxgen.runs.options import Options

CommandOptions = TypeVar("CommandOptions", bound=Options)


def find_parent_run(source: CountsSource) -> pathlib.Path | None:
    """Return the run directory that `source` names in place of counts, or None if it names counts."""
    if not isinstance(source, CountsFile):
        return None
    directory = pathlib.Path(source.counts)
    return directory if any((directory / name).exists() for name in (MANIFEST, UNFINISHED)) else None


def read_parent_manifest(directory: Path, commands: Collection[str], alternative: str = "") -> Manifest:
    """Return the manifest of the run in `directory`, or raise InputError unless it is of one of the `commands`.

    `alternative` describes what else the follow-up command accepts.
    """
    manifest = read_manifest(directory)
    if manifest["command"] not in commands:
        raise InputError(
            f"this is a run of {manifest['command']!r}. Give {alternative}a run of {format_names(commands)}.",
            directory,
        )
    return manifest


def inherit_arguments(
    source: CountsSource, options: CommandOptions, commands: Collection[str], names: Collection[str]
) -> tuple[CountsSource, CommandOptions]:
    """If `source` is a run directory, substitute that run's counts and options. Otherwise change nothing.

    Args:
        source: The first argument of the follow-up command.
        options: Its options. One that differs from its default overrides the run's.
        commands: The commands whose runs it accepts.
        names: The options that it inherits.

    Returns:
        The counts, whose `parent_run` is the run directory, and the completed options.
    """
    directory = find_parent_run(source)
    if directory is None or not isinstance(source, CountsFile):
        return source, options
    manifest = read_parent_manifest(directory, commands, "a counts file, or ")
    if "counts" not in manifest["arguments"]:
        raise InputError(
            "this run was given an AnnData in memory, so its run.json names no counts file. Pass the AnnData and "
            "the options again, or give the first call a path.",
            directory,
        )
    reading_options = restore_arguments(manifest, ["counts", *source.list_unset_options()])
    inherited = restore_arguments(manifest, [name for name in options.list_unset_options() if name in names])
    reading_options["parent_run"] = directory
    return replace(source, **reading_options), replace(options, **inherited)
