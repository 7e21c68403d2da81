"""Running a command by its name, with its report: what the command line and `merge` share."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import reduce
from typing import Any

import jaxgen
from jaxgen.engine.config import memory, merging
from jaxgen.engine.session import Out, ReportedOutput
from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.report.reporter import CommandReporter, has_report
from jaxgen.runs.checkpoint import read_checkpoint_state
from jaxgen.runs.counts_file import CountsFile
from jaxgen.runs.manifest import restore_arguments

_MERGEABLE_METHODS = ("allelic", "eqtl", "livi")


def run_command(command: str, arguments: Mapping[str, Any], *, out: Path, force: bool, quiet: bool) -> object:
    """Call the function of a command, and write its report beside its results.

    Args:
        command: Such as "eqtl interaction" or "simulate eqtl".
        arguments: The function's options. The fields of `CountsFile` stand for its `adata`, and `plot` is the
            report's.
        out: The output directory.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The function's result.
    """
    function = _get_function(command)
    parameters = inspect.signature(function).parameters
    options = dict(arguments)
    if "adata" in parameters:
        reading_options = {x.name: options.pop(x.name) for x in fields(CountsFile) if x.name in options}
        options |= {name: value for name, value in reading_options.items() if name in parameters}
        options["adata"] = CountsFile(**reading_options)
    plot = options.pop("plot", None)
    destination: Out = ReportedOutput(out, CommandReporter(command, plot)) if has_report(command) else out
    return function(**options, out=destination, force=force, quiet=quiet)


def merge(shards: Iterable[Path], *, out: Path, force: bool = False, quiet: bool = False) -> object:
    """Join the shards of a screen that read its inputs from files, and correct for multiple testing over all tests.

    The inputs are read again, and must have the checksums that the shards recorded.

    Args:
        shards: The directory of every shard.
        out: The output directory.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        What the screen returns.
    """
    shards = list(shards)
    with merging(shards):
        state = read_checkpoint_state(shards[0])
        manifest = state.get("manifest")
        if manifest is None:
            raise InputError("this shard was made by another release of jaxgen. Run it again.", shards[0])
        is_in_memory = "adata" in manifest["arguments"] or manifest["arguments"].get("inputs")
        if is_in_memory or manifest["command"].split()[0] not in _MERGEABLE_METHODS:
            raise InputError(
                "these shards were made in Python from data in memory. Merge them with `jaxgen.engine.merging`."
            )
        # Commands share their options' classes, so a manifest may have the default of another command's option.
        parameters = inspect.signature(_get_function(manifest["command"])).parameters
        arguments = restore_arguments(manifest, [*parameters, *(field.name for field in fields(CountsFile))])
        with memory(state["gigabytes"]):
            return run_command(manifest["command"], arguments, out=out, force=force, quiet=quiet)


def _get_function(command: str) -> Any:
    names = command.split()
    return reduce(getattr, reversed(names) if names[0] == "simulate" else names, jaxgen)
