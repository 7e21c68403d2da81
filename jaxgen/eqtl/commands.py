"""The steps of the two screens, from their options to a published result."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.eqtl.check import run_checks
from jaxgen.eqtl.columns import PAIR_COLUMNS
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.gene_table import FDR
from jaxgen.eqtl.inputs import (
    EGENES_FILE,
    GENES_FILE,
    AssociationOptions,
    Inputs,
    ScreenOptions,
)
from jaxgen.eqtl.models import published
from jaxgen.eqtl.models.alleles.association import AllelicAssociationTest, AllelicGroupedTest
from jaxgen.eqtl.models.alleles.effects import AllelicEffects
from jaxgen.eqtl.models.alleles.interaction import AllelicInteractionTest
from jaxgen.eqtl.models.association import AssociationTest
from jaxgen.eqtl.models.effects import CellRegMapEffects, RobustEffects
from jaxgen.eqtl.models.groups import GroupedAssociationTest
from jaxgen.eqtl.models.interaction import InteractionTest
from jaxgen.eqtl.models.pair_test import NEEDS_REFINEMENT, PairTest
from jaxgen.eqtl.preparation import prepare_inputs, require_testable_context
from jaxgen.eqtl.results import PAIRS_FILE, Screen, ScreenScan
from jaxgen.eqtl.scan import FoldModel, ScanInputs
from jaxgen.eqtl.study import Study
from jaxgen.eqtl.top_expression import build_expression_table
from jaxgen.eqtl.top_loci import TOP_GENE_COUNT
from jaxgen.eqtl.trans import run_trans
from jaxgen.errors import InputError, format_names
from jaxgen.io.tables import MAX_ROWS_IN_MEMORY
from jaxgen.runs.counts_file import CountsSource
from jaxgen.runs.directory import Files
from jaxgen.stats.families import Gaussian, Poisson
from jaxgen.validation import require_choice

_GROUP_FILES = (EGENES_FILE, "sharing.tsv")
# The arrays of a task that a test's columns must not replace.
_RESERVED_COLUMNS = (*PAIR_COLUMNS, "gene", "variant", "log_p", NEEDS_REFINEMENT)


class Command(NamedTuple):
    """A command's `name`, and the test for each value of `model`."""

    name: str
    models: dict[str, type[PairTest]]


INTERACTION = Command(
    "eqtl interaction",
    {
        "robust": InteractionTest,
        "cellregmap": published.CellRegMapTest,
        "structlmm": published.StructLMMTest,
        "single-env": published.SingleEnvTest,
        "multi-env": published.MultiEnvTest,
    },
)
ASSOCIATION = Command(
    "eqtl association", {"robust": AssociationTest, "cellregmap": published.CellRegMapAssociationTest}
)
_ALLELIC_TESTS: dict[type[PairTest], type[PairTest]] = {
    InteractionTest: AllelicInteractionTest,
    AssociationTest: AllelicAssociationTest,
    GroupedAssociationTest: AllelicGroupedTest,
    RobustEffects: AllelicEffects,
}
"""The test that takes the place of each robust one if there are reads by haplotype."""
EFFECTS = Command("eqtl effects", {"robust": RobustEffects, "cellregmap": CellRegMapEffects})


def run_screen(
    command: Command, source: CountsSource, options: ScreenOptions, out: Out, force: bool, quiet: bool
) -> Screen:
    """Run `interaction` or `association`."""
    is_custom = isinstance(options.model, type) and issubclass(options.model, PairTest)
    test_type = (
        options.model
        if isinstance(options.model, type) and is_custom
        else get_built_in_test(command, options)
    )
    files = [PAIRS_FILE, GENES_FILE]
    if options.group_column is not None:
        files += _GROUP_FILES
    permutation_count = options.permutations if isinstance(options, AssociationOptions) else 0
    with engine.open_run(
        command.name, source, options, files=files, out=out, force=force, quiet=quiet
    ) as session:
        with session.time_stage("prepare"):
            inputs = prepare_inputs(session, options, test_type)
            designs = FoldDesigns(inputs.study, inputs.genes, options, permutation_count)
            if options.tests_context:
                require_testable_context(inputs.study, designs.context, test_type)
        with session.time_stage("test"):
            if options.is_trans:
                screen = run_trans(inputs, designs, session, options.max_p)
            else:
                screen = _test_pairs(inputs, designs, session, options.max_p, is_custom)
        top_expression = build_expression_table(screen.rank_genes().head(TOP_GENE_COUNT), inputs, designs)
        screen = replace(screen, top_expression=top_expression)
        if options.check:
            with session.time_stage("check"):
                screen = replace(screen, check=run_checks(inputs, screen.genes, session))
        return session.publish_result(screen, partial(_format_screen, screen), _summarise_screen(screen))


def _test_pairs(
    inputs: ScanInputs, designs: FoldDesigns, session: engine.RunSession, max_p: float, is_custom: bool
) -> Screen:
    row_count = len(inputs.pairs) * inputs.study.group_count
    if session.output is None and row_count * max_p > MAX_ROWS_IN_MEMORY:
        raise InputError(f"{row_count:,} pairs are too many to hold in memory. Give `out`, or a `max_p`.")
    scan = ScreenScan(inputs, designs, session.config, max_p)
    if is_custom:
        _require_declared_results(scan.first_model, inputs.study)
    return engine.run_scan(scan, session)


def _summarise_screen(screen: Screen) -> str:
    q_values = (screen.genes if screen.egenes is None else screen.egenes).qval
    hits = f"{(q_values < FDR).sum():,} of {q_values.count():,} tested genes have q < {FDR}"
    if screen.egenes is None:
        return f"Tested {screen.statuses['ok']:,} pairs. {hits}."
    return (
        f"Ran {screen.statuses['ok']:,} tests of a pair in a group. {hits} for an effect in any group, and "
        f"{(screen.egenes.qval_heterogeneity < FDR).sum():,} for one that differs between groups."
    )


def get_built_in_test(command: Command, options: Inputs) -> type[PairTest]:
    require_choice("model", options.model, command.models)
    test_type = command.models[str(options.model)] if options.group_column is None else GroupedAssociationTest
    if issubclass(test_type, published.PublishedTest) and options.family not in (None, Poisson(), Gaussian()):
        raise InputError(
            f'`model="{options.model}"` is Gaussian, on values or on normalised counts. Another `likelihood` than '
            '"poisson" or "gaussian" needs `model="robust"`.'
        )
    return _ALLELIC_TESTS[test_type] if options.has_alleles else test_type


def _require_declared_results(model: FoldModel, study: Study) -> None:
    """Trace a user's test, and refuse results that are not the declared vectors."""
    test, pooling = model
    name = type(test).__name__
    if conflicts := [column for column in test.columns if column in _RESERVED_COLUMNS]:
        raise InputError(
            f"{name}.columns has {format_names(conflicts)}, which every screen has. Choose other names."
        )
    with jax.enable_x64(True):
        results = jax.eval_shape(
            lambda expression, dosages: test.test_variants(
                test.fit_null(expression), dosages, **test.summarise_variants(dosages)
            ),
            np.zeros(len(study.cells if pooling is None else pooling.sizes)),
            np.zeros((2, len(study.genotyped))),
        )
    expected = dict.fromkeys(["log_p", *test.columns], (2,))
    shapes = jax.tree.map(lambda result: result.shape, results)
    if not isinstance(shapes, dict) or {k: v for k, v in shapes.items() if k != NEEDS_REFINEMENT} != expected:
        raise InputError(
            f"{name}.test_variants must return a dict of vectors with a value for each variant: log_p and the keys "
            f"of {name}.columns. For 2 variants, the expected shapes are {expected}, and it returned {shapes}."
        )


def _format_screen(screen: Screen) -> Files:
    tables = {GENES_FILE: screen.genes, "check.tsv": screen.check}
    tables |= dict(zip(_GROUP_FILES, (screen.egenes, screen.sharing), strict=True))
    return {name: io.format_table(table) for name, table in tables.items() if table is not None}
