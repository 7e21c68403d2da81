"""The command `finemap`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.eqtl.fine_mapping.columns import CONTEXTS_FILE, LOCI_FILE, SETS_FILE, SIGNALS_FILE, VARIANTS_FILE
from jaxgen.eqtl.fine_mapping.inputs import FineMappingOptions, ParentScreen, restore_screen
from jaxgen.eqtl.fine_mapping.results import FineMapping, create_empty_result
from jaxgen.eqtl.fine_mapping.scan import FineMappingScan
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.models.fine_mapping import MappingSettings
from jaxgen.eqtl.models.published import PublishedTest
from jaxgen.eqtl.preparation import prepare_inputs
from jaxgen.io.formats import Path
from jaxgen.runs.directory import Files

COMMAND = "eqtl finemap"
_TABLE_FILES = (LOCI_FILE, SIGNALS_FILE, SETS_FILE, CONTEXTS_FILE)


def finemap(
    run: Path,
    *,
    fdr: float = 0.05,
    genes: Path | Sequence[str] | None = None,
    max_signals: int = 10,
    coverage: float = 0.95,
    write_ld: bool = False,
    inputs: Mapping[str, object] | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> FineMapping:
    """Find the independent signals of a screen's genes, and a credible set of causal variants for each (SuSiE).

    The counts, genotypes, covariates, contexts and filters are the screen's. After `by`, each group is fine-mapped.
    After `interaction`, a signal is a variant with a slope on each context.

    Args:
        run: The run directory of `association` or `interaction`.
        fdr: Fine-map the genes whose q-value is below this; after `by`, that of an effect in any group.
        genes: Fine-map these genes instead: a list, names joined by commas, or a file of names.
        max_signals: The maximum number of signals of a locus.
        coverage: The probability that a credible set holds its signal's causal variant.
        write_ld: Give each variant the column `ld`: its row of the correlation matrix that goes with `z`, as
            susieR needs. A locus then takes 4 bytes for each pair of variants.
        inputs: The arguments that the screen was given in memory, such as `{"adata": adata}`. A run directory
            names only files.
        out: A directory to write to. The variants then stream to variants.parquet, and are not held in memory.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The tables of loci, signals, credible sets and variants.
    """
    options = FineMappingOptions(
        run=run,
        fdr=fdr,
        genes=genes,
        max_signals=max_signals,
        coverage=coverage,
        write_ld=write_ld,
        inputs=inputs,
    )
    files = [VARIANTS_FILE, *_TABLE_FILES]
    with engine.open_run(COMMAND, None, options, files=files, out=out, force=force, quiet=quiet) as session:
        result = _map_screen(restore_screen(options), options, session)
        return session.publish_result(result, partial(_format_files, result), _summarise_result(result))


def _map_screen(screen: ParentScreen, options: FineMappingOptions, session: engine.RunSession) -> FineMapping:
    if options.genes is None and not screen.options.genes:
        has_groups = screen.options.group_column is not None
        return create_empty_result(
            session, options.max_signals, has_groups=has_groups, has_contexts=screen.options.tests_context
        )
    with session.time_stage("prepare"):
        # The other models take normalised values without being told so.
        reading_type = screen.test_type if screen.is_robust else PublishedTest
        inputs = prepare_inputs(replace(session, source=screen.source), screen.options, reading_type)
        inputs = replace(inputs, test_type=screen.test_type)
        designs = FoldDesigns(inputs.study, inputs.genes, screen.options)
        settings = MappingSettings(options.max_signals, float(options.coverage), options.write_ld)
        scan = FineMappingScan(inputs, designs, session.config, settings)
    with session.time_stage("finemap"):
        return engine.run_scan(scan, session, "Fine-mapping")


def _format_files(result: FineMapping) -> Files:
    tables = zip(
        _TABLE_FILES, (result.loci, result.signals, result.credible_sets, result.contexts), strict=True
    )
    return {name: io.format_table(table) for name, table in tables if table is not None}


def _summarise_result(result: FineMapping) -> str:
    if result.loci.empty:
        return "There is no gene to fine-map. Raise `fdr`, or list `genes`."
    return (
        f"Found {len(result.signals):,} credible sets in {(result.loci.n_sets > 0).sum():,} of "
        f"{(result.loci.status == 'ok').sum():,} fine-mapped loci."
    )
