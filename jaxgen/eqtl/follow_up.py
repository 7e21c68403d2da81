"""The steps of `effects` and `variance`, which describe listed pairs or a screen's hits."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from types import EllipsisType
from typing import Any

import pandas as pd
from anndata import AnnData

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.eqtl.commands import ASSOCIATION, EFFECTS, INTERACTION, get_built_in_test
from jaxgen.eqtl.effect_tables import add_cell_views, build_effects
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.inputs import EffectsOptions, Inputs
from jaxgen.eqtl.models.variance import COMPONENTS, VarianceComponents
from jaxgen.eqtl.pair_table import PairFormatter
from jaxgen.eqtl.preparation import prepare_inputs, read_expression, require_testable_context
from jaxgen.eqtl.scan import JoinedScan
from jaxgen.errors import InputError
from jaxgen.runs.counts_file import CountsFile, CountsSource
from jaxgen.runs.directory import Files
from jaxgen.runs.follow_up import inherit_arguments

MAX_EFFECTS = 10**9
"""The maximum of cells times pairs in `effects`."""
_EFFECT_FILES = ("effects.h5ad", "contexts.tsv")
_VARIANCE_FILE = "variance.tsv"
_NOT_INHERITED = {"pairs", "all_pairs", "genes", "model"}


def inherit_screen(
    source: CountsSource, options: EffectsOptions, kinship: object | EllipsisType, **arguments: Any
) -> tuple[CountsSource, EffectsOptions]:
    """If `source` is a screen's run, take its inputs, the options that the call omits, and by default its hits.

    Args:
        source: The call's first argument.
        options: The options whose default is None or False.
        kinship: That argument, or `...` if it was omitted.
        arguments: The other options, as None if they were omitted. Any value of them overrides the screen's.
    """
    overrides: Mapping[str, Any] = {name: value for name, value in arguments.items() if value is not None} | (
        {} if kinship is ... else {"kinship": kinship}
    )
    options = replace(options, **overrides)
    names = {field.name for field in fields(Inputs)} - {*_NOT_INHERITED, *overrides}
    source, options = inherit_arguments(source, options, [INTERACTION.name, ASSOCIATION.name], names)
    if options.pairs is not None:
        return source, options
    if not isinstance(source, CountsFile) or source.parent_run is None:
        raise InputError("give the `pairs` to describe, such as the significant rows of genes.tsv.")
    return source, replace(options, pairs=source.parent_run)


def run_effects(source: CountsSource, options: EffectsOptions, out: Out, force: bool, quiet: bool) -> AnnData:
    """Run `effects`."""
    test_type = get_built_in_test(EFFECTS, options)
    with engine.open_run(
        EFFECTS.name, source, options, files=_EFFECT_FILES, out=out, force=force, quiet=quiet
    ) as session:
        with session.time_stage("prepare"):
            adata = read_expression(session, options)
            inputs = prepare_inputs(replace(session, source=adata), options, test_type, options.fdr)
            cells = inputs.study.cells
            if len(inputs.pairs) * len(cells) > MAX_EFFECTS:
                raise InputError(
                    f"{len(cells):,} cells x {len(inputs.pairs):,} pairs is over the limit of {MAX_EFFECTS:,} "
                    "effects. List fewer `pairs`."
                )
            designs = FoldDesigns(inputs.study, inputs.genes, options)
            require_testable_context(inputs.study, designs.context, test_type)
            scan = JoinedScan(inputs, designs, session.config)
        with session.time_stage("estimate"):
            posteriors = engine.run_scan(scan, session, "Estimating")
            effects = build_effects(posteriors, inputs.pairs, designs.context.set_axis(cells))
            add_cell_views(effects, adata, designs, options.context)
        summary = (
            f"Estimated the effects of {(effects.var.status == 'ok').sum():,} of {effects.n_vars:,} pairs."
        )
        return session.publish_result(effects, partial(_format_effects, effects), summary)


def run_variance(
    source: CountsSource, options: EffectsOptions, out: Out, force: bool, quiet: bool
) -> pd.DataFrame:
    """Run `variance`. It describes the total counts, so it ignores any reads by haplotype of a screen."""
    options = replace(options, allele1=None, allele2=None, allelic_counts=None)
    with engine.open_run(
        "eqtl variance", source, options, files=[_VARIANCE_FILE], out=out, force=force, quiet=quiet
    ) as session:
        with session.time_stage("prepare"):
            inputs = prepare_inputs(session, options, VarianceComponents, options.fdr)
            scan = JoinedScan(inputs, FoldDesigns(inputs.study, inputs.genes, options), session.config)
        with session.time_stage("estimate"):
            results = engine.run_scan(scan, session, "Estimating")
        table = PairFormatter(inputs.pairs, [*COMPONENTS], {}).build_frame(results)
        table = table[["phenotype_id", "variant_id", *COMPONENTS, "status"]]
        table = table.assign(gene_name=inputs.pairs.get_gene_names()[results["gene"]])
        summary = f"Split the variance of {(table.status == 'ok').sum():,} of {len(table):,} pairs."
        return session.publish_result(table, lambda: {_VARIANCE_FILE: io.format_table(table)}, summary)


def _format_effects(effects: AnnData) -> Files:
    contents = partial(io.write_counts, effects), io.format_table(effects.uns["contexts"])
    return dict(zip(_EFFECT_FILES, contents, strict=True))
