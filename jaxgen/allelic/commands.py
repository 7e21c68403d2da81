"""The runs behind `screen`, `rates` and `groups`: each prepares its scan, runs it and publishes the result."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, TypeVar

import jax
import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import engine, io
from jaxgen.allelic import results
from jaxgen.allelic.cells import CellSelection, select_cells_with_states, select_complete_cells
from jaxgen.allelic.columns import CORRELATIONS_FILE, FEATURES_FILE, GROUPS_FILE, RATES_FILE, TESTS
from jaxgen.allelic.counts import AlleleCounts
from jaxgen.allelic.donors import resolve_donor
from jaxgen.allelic.entries import EntryReader
from jaxgen.allelic.follow_up import SCREEN_COMMAND, select_requested_features
from jaxgen.allelic.haplotypes import orient_counts
from jaxgen.allelic.inputs import (
    COUNT_FAMILIES,
    KERNELS,
    RATE_FAMILIES,
    GroupsOptions,
    ImbalanceOptions,
    Inputs,
    RatesOptions,
    require_phase_source,
)
from jaxgen.allelic.padding import PaddingPlan
from jaxgen.allelic.posterior import LENGTHSCALES, RateModel, build_kernel_bases
from jaxgen.allelic.scan import CoverageScan, GroupScan, ImbalanceScan, RateScan, SelectedTests
from jaxgen.allelic.stages import PhasedStages, UnphasedStages
from jaxgen.engine.session import Out, RunSession
from jaxgen.errors import InputError
from jaxgen.matrix.operations import Matrix
from jaxgen.messages import logger
from jaxgen.prep.annotations import (
    Annotation,
    get_obs_column,
    is_numeric,
    make_storable,
    require_width,
    resolve_annotation,
    to_labels,
)
from jaxgen.prep.base_rate import BaseRate, estimate_base_rate
from jaxgen.prep.kernel_features import RbfFeatures
from jaxgen.runs.allele_files import AlleleNames, open_alleles
from jaxgen.runs.counts_file import CountsSource
from jaxgen.stats.design import Design
from jaxgen.stats.glmm import Basis

CommandOptions = TypeVar("CommandOptions", bound=Inputs)
Tree = TypeVar("Tree")

MAX_UNPHASED_VALUES = 10**7
"""The maximum of donors times squared columns of the state and the covariates, in a screen without phase."""
MAX_RATES = 10**9
"""The maximum of cells times features, and of cells times lengthscales times inducing variables."""
MAX_SCORES = 5000


@dataclass(frozen=True)
class _OpenedCounts(Generic[CommandOptions]):
    adata: AnnData
    options: CommandOptions
    """With the donor column resolved."""
    counts: AlleleCounts
    """Oriented, and summed to any regions."""
    input_total: Matrix
    """The totals before orienting, from which the default state is computed."""


def run_screen(
    source: CountsSource, options: ImbalanceOptions, *, out: Out, force: bool, quiet: bool
) -> pd.DataFrame:
    """Run `allelic screen`."""
    with engine.open_run(
        SCREEN_COMMAND, source, options, files=[FEATURES_FILE], out=out, force=force, quiet=quiet
    ) as session:
        with session.time_stage("prepare"):
            opened = _open_counts(session, options, options.state)
            scan = _prepare_imbalance_scan(session, opened)
        tests = (*options.parse_tests(), *scan.check_stages)
        with session.time_stage("test"):
            table = results.build_screen_table(engine.run_scan(scan, session), opened.counts.features, tests)
        summary = "\n".join(results.summarise_hits(test.title(), table[f"q_{test}"]) for test in tests)
        return session.publish_result(table, lambda: {FEATURES_FILE: io.format_table(table)}, summary)


def run_rates(source: CountsSource, options: RatesOptions, *, out: Out, force: bool, quiet: bool) -> AnnData:
    """Run `allelic rates`."""
    files = [RATES_FILE, FEATURES_FILE, CORRELATIONS_FILE]
    with engine.open_run(
        "allelic rates", source, options, files=files, out=out, force=force, quiet=quiet
    ) as session:
        with session.time_stage("prepare"):
            opened = _open_counts(session, options, options.state)
            adata = opened.adata
            counts = select_requested_features(opened.counts, opened.options)
            cells, states = select_cells_with_states(adata, opened.input_total, opened.options)
            scores = None if options.scores is None else _read_scores(adata, options.scores).iloc[cells.rows]
            _require_rate_limit(
                len(cells.rows) * len(counts.features), "features", "`features` or a `subset`"
            )
            model = _build_rate_model(cells, states, options)
            reader = EntryReader(counts, adata, cells.rows, session.config.memory, model.values_per_feature)
            plan = PaddingPlan.from_mixed_model(model.memory_factor, reader)
        with session.time_stage("estimate"):
            arrays = engine.run_scan(RateScan(reader, plan, options.min_cells, model), session, "Estimating")
            rates = results.build_rates(arrays, counts, adata, cells.rows, states, options.state)
            if scores is not None:
                rates.varm["correlations"] = results.compute_correlations(rates, scores)
        summary = f"Estimated the rates of {(rates.var.status == 'ok').sum():,} of {rates.n_vars:,} features."
        return session.publish_result(rates, partial(results.format_rate_files, rates), summary)


def run_groups(
    source: CountsSource, options: GroupsOptions, *, out: Out, force: bool, quiet: bool
) -> pd.DataFrame:
    """Run `allelic groups`."""
    with engine.open_run(
        "allelic groups", source, options, files=[GROUPS_FILE], out=out, force=force, quiet=quiet
    ) as session:
        with session.time_stage("prepare"):
            opened = _open_counts(session, options, [options.by], group_column=options.by)
            counts = select_requested_features(opened.counts, opened.options)
            scan, levels = _prepare_group_scan(session, replace(opened, counts=counts))
        with session.time_stage("test"):
            table = results.build_group_table(engine.run_scan(scan, session), counts.features, levels)
        summary = results.summarise_hits("Groups", table.q)
        return session.publish_result(table, lambda: {GROUPS_FILE: io.format_table(table)}, summary)


def _open_counts(
    session: RunSession, options: CommandOptions, tested: Annotation | None, group_column: str | None = None
) -> _OpenedCounts[CommandOptions]:
    """Read and orient the counts of `session`, and find the donors. `tested` is the state or the groups."""
    require_phase_source(options)
    label_columns = [*filter(None, [options.donor, group_column]), *(options.subset or ())]
    names = AlleleNames(options.allele1, options.allele2, options.layer)
    adata, names = open_alleles(session.source, names, label_columns)
    options = replace(options, allele1=names.allele1, allele2=names.allele2, layer=names.total)
    session.register_cells(adata)
    options = replace(options, donor=resolve_donor(adata, options, tested))
    memory = session.config.memory
    counts = AlleleCounts.from_layers(adata, options, memory)
    return _OpenedCounts(adata, options, orient_counts(counts, adata, options, memory), counts.total)


def _place_on_device(tree: Tree) -> Tree:
    with jax.enable_x64(True):
        return jax.device_put(tree)


def _prepare_imbalance_scan(session: RunSession, opened: _OpenedCounts[ImbalanceOptions]) -> ImbalanceScan:
    adata = opened.adata
    options = opened.options
    if options.unphased and options.donor is None:
        raise InputError("`unphased` sums a statistic of each donor, so it needs `donor`.")
    tests = SelectedTests(*(name in options.parse_tests() for name in TESTS))
    if tests.het or tests.joint:
        cells, states = select_cells_with_states(
            adata, opened.input_total, options, group_by_donor=options.unphased
        )
        if options.kernel == "rbf":
            states = np.ascontiguousarray(RbfFeatures(states).values)
            logger.info(f"Kernel: RBF, as {states.shape[1]} features of the state.")
    else:
        cells = select_complete_cells(adata, options, {}, group_by_donor=options.unphased)
        states = np.zeros((len(cells.rows), 0))
    values_per_feature = _count_unphased_values(cells.design, states.shape[1]) if options.unphased else 1
    reader = EntryReader(opened.counts, adata, cells.rows, session.config.memory, values_per_feature)
    base_rate = BaseRate(np.nan)
    if tests.hom or tests.joint:
        base_rate = _resolve_base_rate(session, options, reader)
        session.manifest.update(base_rate=base_rate.rate, base_rate_se=base_rate.standard_error)

    stages_type = UnphasedStages if options.unphased else PhasedStages
    family = COUNT_FAMILIES[options.likelihood]
    stages = _place_on_device(stages_type(states, cells.design, cells.categories, family))
    check_stages = {}
    if options.check:
        permuted_states = _place_on_device(states[cells.draw_permutation(options.seed)])
        check_stages = {
            "permuted": replace(stages, state=permuted_states),
            "total": replace(stages, state=None),
        }
    return ImbalanceScan(
        reader=reader,
        stages=stages,
        free_null_stages=stages.get_null_stages(has_free_rate=True),
        base_null_stages=stages.get_null_stages(has_free_rate=False),
        check_stages=check_stages,
        plan=PaddingPlan.from_design(cells.design, len(cells.rows), reader),
        tests=tests,
        base_rate=base_rate,
        min_cells=options.min_cells,
    )


def _count_unphased_values(design: Design, dimension_count: int) -> int:
    """Return the size of one feature's cross-products in all donors, or raise InputError if it is too large."""
    column_count = 2 + design.n_slopes + dimension_count
    value_count = design.n_groups * column_count**2
    if value_count > MAX_UNPHASED_VALUES:
        raise InputError(
            f"`unphased` would store {design.n_groups:,} donors x {column_count:,}² values for each feature, above "
            f"the limit of {MAX_UNPHASED_VALUES:,}. Use fewer columns in `state` and `covariates`."
        )
    return value_count


def _resolve_base_rate(session: RunSession, options: ImbalanceOptions, reader: EntryReader) -> BaseRate:
    if options.unphased:
        return BaseRate(0.5)
    if options.base_rate != "auto":
        return BaseRate(float(options.base_rate))
    # Every shard needs the estimate from all features.
    coverage = engine.run_scan(CoverageScan(reader), session, "Counting", resumable=False)
    estimate = estimate_base_rate(pd.DataFrame(coverage))
    logger.info(
        f"Base rate: {estimate.rate:.4f}, estimated from the {estimate.feature_count:,} best covered features, "
        f"with a standard error of {estimate.standard_error:.3f} logits."
    )
    return estimate


def _prepare_group_scan(
    session: RunSession, opened: _OpenedCounts[GroupsOptions]
) -> tuple[GroupScan, pd.Index]:
    """Return the scan, and the groups' labels."""
    options = opened.options
    labels = get_obs_column(opened.adata, options.by, "by")
    cells = select_complete_cells(opened.adata, options, {"group": to_labels(labels).to_frame()})
    codes, levels = pd.factorize(labels.iloc[cells.rows], sort=True)
    group_count = len(levels)
    require_width(group_count, "by")
    if group_count < 2:
        raise InputError(
            f"`by` {options.by!r} is the same in every cell that is used. Choose another column."
        )
    reader = EntryReader(opened.counts, opened.adata, cells.rows, session.config.memory, group_count**2)
    family = COUNT_FAMILIES[options.likelihood]
    test_stages = PhasedStages(np.eye(group_count)[codes], cells.design, cells.categories, family)
    group_stages = PhasedStages(None, Design(None, codes.astype(np.int32), group_count), None, family)
    plan = PaddingPlan.from_design(cells.design, len(cells.rows), reader, group_count)
    scan = GroupScan(
        reader, plan, options.min_cells, _place_on_device(test_stages), _place_on_device(group_stages)
    )
    return scan, levels


def _build_rate_model(cells: CellSelection, states: np.ndarray, options: RatesOptions) -> RateModel:
    is_linear = options.kernel == "linear"
    if is_linear:
        bases = Basis(states[None], np.zeros((1, len(states))))
    else:
        _require_rate_limit(
            len(states) * len(LENGTHSCALES) * options.inducing,
            f"{len(LENGTHSCALES)} lengthscales x `inducing`",
            "a lower `inducing` or a `subset`",
        )
        kernel = options.kernel if callable(options.kernel) else KERNELS[options.kernel]
        with jax.enable_x64(True):
            bases = build_kernel_bases(kernel, states, options.inducing, options.seed)
    family = RATE_FAMILIES[options.likelihood]
    return _place_on_device(RateModel(bases, cells.design, cells.find_level_cells(), family, is_linear))


def _require_rate_limit(value_count: int, factors: str, remedy: str) -> None:
    if value_count > MAX_RATES:
        raise InputError(
            f"cells x {factors} is {value_count:,}, above the limit of {MAX_RATES:,}. Give {remedy}."
        )


def _read_scores(adata: AnnData, scores: Annotation) -> pd.DataFrame:
    table = resolve_annotation(adata, scores, "scores", limit=MAX_SCORES)
    for name, column in table.items():
        if not is_numeric(column):
            raise InputError(
                f"`scores` column {name!r} is not numeric. For labels, run `jaxgen allelic groups`."
            )
    return make_storable(table)
