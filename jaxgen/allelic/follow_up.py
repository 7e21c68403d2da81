"""What `rates` and `groups` take from a finished screen: its counts, its options and its hits."""

import os
import pathlib
from dataclasses import fields, replace
from typing import Any, TypeVar

import pandas as pd

from jaxgen import io
from jaxgen.allelic.columns import FEATURES_FILE
from jaxgen.allelic.counts import AlleleCounts
from jaxgen.allelic.inputs import FollowUpOptions, ImbalanceOptions
from jaxgen.errors import InputError, format_names
from jaxgen.messages import logger
from jaxgen.prep.features import resolve_names
from jaxgen.runs.counts_file import Counts, CountsSource, to_counts_source
from jaxgen.runs.follow_up import find_parent_run, inherit_arguments
from jaxgen.runs.manifest import read_manifest

CommandOptions = TypeVar("CommandOptions", bound=FollowUpOptions)

SCREEN_COMMAND = "allelic screen"
# The options of a pair replace one another, so a call that sets either inherits neither.
_ALTERNATIVES = ({"layer", "allele2"}, {"genotypes", "hybrid"})
_COMPARED_OPTIONS = ("state", "covariates", "donor", "subset", "pairs")
# The first of these that a screen has defines its hits.
_HIT_COLUMNS = ("q_het", "q_joint", "q_hom")


def resolve_follow_up(
    adata: Counts, options: CommandOptions, **arguments: Any
) -> tuple[CountsSource, CommandOptions]:
    """Complete the options of a call. If `adata` is a screen's run, substitute its counts, options and hits.

    Args:
        adata: The call's first argument.
        options: The options whose default is None or False, or that a screen does not have.
        arguments: The other options, as None if the call omitted them. Thus `degree=1` overrides a screen's
            degree, although 1 is the default.

    Returns:
        The counts and the options.
    """
    source = to_counts_source(adata)
    overrides = {name: value for name, value in arguments.items() if value is not None}
    options = replace(options, **overrides)
    directory = find_parent_run(source)
    if directory is None:
        return source, options
    unset = {*options.list_unset_options()} - {*overrides}
    names = unset & {field.name for field in fields(ImbalanceOptions)}
    names = names.difference(*(pair for pair in _ALTERNATIVES if not pair <= unset))
    source, options = inherit_arguments(source, options, [SCREEN_COMMAND], names)
    return source, replace(options, features=directory) if options.features is None else options


def select_requested_features(counts: AlleleCounts, options: FollowUpOptions) -> AlleleCounts:
    """Return the features of `counts` that `options.features` names, or all if it is None."""
    features = options.features
    if features is None:
        return counts
    available = {*counts.features.feature}
    is_path = (
        isinstance(features, str | os.PathLike) and features not in available and os.access(features, os.F_OK)
    )
    source = str(features) if is_path else "`features`"
    if isinstance(features, pd.DataFrame):
        names = _list_hits(features, options.fdr, source)
    elif is_path and (directory := pathlib.Path(source)).is_dir():
        _log_omitted_options(directory, options)
        table = io.read_table(directory / FEATURES_FILE, text=["variant_id", "status"])
        names = _list_hits(table.reset_index(), options.fdr, source)
    else:
        names = resolve_names(features, available)
    return counts.take_features([*dict.fromkeys(names)], source)


def _list_hits(table: pd.DataFrame, fdr: float, source: str) -> list[str]:
    column = next((name for name in _HIT_COLUMNS if name in table), None)
    if column is None or "feature" not in table:
        raise InputError(
            f"the table is not a result of `allelic screen`: its columns are {format_names(table.columns)}.",
            source,
        )
    hits = table.feature[table[column] < fdr].tolist()
    logger.info(f"Features: the {len(hits):,} of the screen with {column} < {fdr}.")
    return hits


def _log_omitted_options(directory: pathlib.Path, options: FollowUpOptions) -> None:
    """Report the options that the screen in `directory` had, and that `options` lack."""
    arguments = read_manifest(directory)["arguments"]
    unset = options.list_unset_options()
    for name in _COMPARED_OPTIONS:
        if name in unset and arguments.get(name) is not None:
            logger.info(f"The screen had `{name}` {arguments[name]}, and this run has none.")
    if arguments.get("unphased"):
        logger.info(
            "The screen was unphased, but this command pools the donors' alleles. `subset` selects a donor."
        )
