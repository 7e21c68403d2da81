"""The size factors, contexts and covariates of each fold of genes, computed without that fold's own counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.eqtl.cell_sample import sample_cells
from jaxgen.eqtl.components import CONTEXT_COUNT, DonorComponents, compute_default_context
from jaxgen.eqtl.context_kernel import RbfContext
from jaxgen.eqtl.contrasts import build_context_contrasts, build_level_contrasts
from jaxgen.eqtl.fold_sizes import WeightedTotals, choose_size_factors
from jaxgen.eqtl.folds import Folds, assign_folds
from jaxgen.eqtl.inputs import AS_GIVEN_ADVICE, Inputs
from jaxgen.eqtl.kernels import Pooling
from jaxgen.eqtl.models.study_arrays import Groups, StudyArrays
from jaxgen.eqtl.prediction import Predictor, find_derived_columns
from jaxgen.eqtl.study import Study
from jaxgen.errors import InputError
from jaxgen.messages import logger
from jaxgen.prep.coding import build_membership_matrix
from jaxgen.prep.expression import fill_missing
from jaxgen.prep.pseudocells import assign_pseudocells
from jaxgen.prep.size_factors import MIN_GENES, find_varying_genes

_MAX_PERMUTED_VALUES = 5 * 10**7
_NO_GENES = np.zeros(0, int)


class FoldDesigns:
    """Derives from the expression what all folds share, and from that builds each fold's arrays on demand.

    Args:
        study: The user's inputs.
        genes: The phenotype_id, chrom and tss of each column of the expression.
        options: The command's options.
        permutation_count: The permutations of the donors for gene-level p-values.
    """

    def __init__(
        self, study: Study, genes: pd.DataFrame, options: Inputs, permutation_count: int = 0
    ) -> None:
        self.study = study
        self._pseudocell_size = 1 if study.is_bulk else options.pseudocells
        self._expression = fill_missing(study.expression) if study.has_missing_values else study.expression
        varies = find_varying_genes(self._expression)
        self._sizes: WeightedTotals | np.ndarray | None = None
        if study.has_counts:
            self._sizes = choose_size_factors(self._expression, varies, study.size_factors, options.as_given)

        self.given_context = (
            pd.DataFrame(index=range(len(study.cells))) if study.context is None else study.context
        )
        """The context as given, or else the default one as computed from all genes."""
        self._predictor: Predictor | None = None
        is_all_given = options.as_given and study.context is not None
        if not (study.is_bulk or is_all_given) and varies.sum() > 1:
            self._prepare_predictor(varies, options.as_given)
        self._kernel = None
        if options.kernel == "rbf" and not self.given_context.columns.empty:
            self._kernel = RbfContext(self.given_context, study.donors)
        self.context = self.given_context if self._kernel is None else self._kernel.table
        """The columns whose interactions are tested."""
        self._components = None
        if options.expression_pcs:
            self._components = DonorComponents(
                self._expression, study.donors, options.expression_pcs, options.seed
            )

        self._contrasts = None
        if options.tests_context and not self.context.columns.empty:
            self._contrasts = build_context_contrasts(self.context, self._expression, study.has_counts)
        self.groups = None
        if study.groups is not None:
            labels = study.groups.codes.astype(int)
            contrasts = build_level_contrasts(study.group_count, labels, self._expression, study.has_counts)
            self.groups = Groups(labels, contrasts, options.min_detected)
        self._permutations = _draw_permutations(permutation_count, len(study.genotyped), options.seed)

        self.folds = Folds(np.zeros(len(varies), int), [_NO_GENES])
        if self._predictor or self._components or isinstance(self._sizes, WeightedTotals):
            self.folds = assign_folds(genes, varies, options.window)

    @property
    def column_count(self) -> int:
        """An upper bound on the columns of a cell's design, with the intercept."""
        return 1 + sum(block.shape[1] for block in (self.context, *self._get_blocks()[1:]))

    def build_arrays(self, fold: int) -> tuple[StudyArrays, Pooling | None]:
        """Return the arrays that the genes of `fold` are tested with, and how any pseudocells are formed."""
        study = self.study
        excluded = self.folds.excluded[fold]
        size_factors = self.compute_sizes(excluded)
        blocks = self._get_blocks()
        if self._predictor is not None:
            columns = np.hstack(blocks)
            columns[:, self._is_derived] = self._predictor.predict_columns(excluded, size_factors)
            blocks = np.split(columns, np.cumsum([block.shape[1] for block in blocks[:-1]]), axis=1)
        context, background, cell_covariates = blocks
        if self._kernel is not None:
            context = self._kernel.expand_context(context)
        donor_covariates = study.donor_covariates
        if self._components is not None:
            components = self._components.compute_components(excluded, size_factors)
            donor_covariates = np.hstack([donor_covariates, components])
        arrays = StudyArrays(
            donors=study.donors,
            context=context,
            background=context if study.background is None else background,
            cell_covariates=cell_covariates,
            donor_covariates=donor_covariates,
            size_factors=size_factors,
            kinship=study.kinship,
            likelihood=study.likelihood,
            has_normal_values=study.has_normal_values,
            has_missing_values=study.has_missing_values,
            contrasts=self._contrasts,
            groups=self.groups,
            permutations=self._permutations,
        )
        if self._pseudocell_size == 1:
            return arrays, None
        arrays, pooling = _pool_cells(arrays, self._pseudocell_size)
        return arrays, _pool_alleles(pooling, arrays.donor_count) if study.alleles else pooling

    def _get_blocks(self) -> list[np.ndarray]:
        """Return the columns of the context, of any separate background, and of the cells' covariates."""
        context = self.given_context.to_numpy(float)
        background = self.study.background
        return [context, context[:, :0] if background is None else background, self.study.cell_covariates]

    def compute_sizes(self, excluded: np.ndarray = _NO_GENES) -> np.ndarray | None:
        """Return the size factors without the genes `excluded`, or None for normalised values."""
        return self._sizes.compute_sizes(excluded) if isinstance(self._sizes, WeightedTotals) else self._sizes

    def _prepare_predictor(self, varies: np.ndarray, as_given: bool) -> None:
        """Compute any default context, and fit the prediction of every column that derives from the expression."""
        study = self.study
        sample = sample_cells(self._expression, study.cells, study.donors)
        sizes = self.compute_sizes()
        if study.context is None and varies.sum() < MIN_GENES:
            logger.info(f"Context: none, as fewer than {MIN_GENES} genes vary.")
        elif study.context is None:
            self.given_context = compute_default_context(self._expression, sample, varies, study.has_counts)
            logger.info(f"Context: {CONTEXT_COUNT} PCs of the expression, without the tested gene's fold.")

        def classify_columns(name: str, block: np.ndarray) -> np.ndarray:
            is_default = name == "context" and study.context is None
            if is_default or as_given:
                return np.full(block.shape[1], is_default)
            is_derived = find_derived_columns(sample, block, sizes, varies)
            if is_derived.any():
                logger.info(
                    f"The expression predicts {is_derived.sum()} of {len(is_derived)} columns of the {name}, so they "
                    f"are replaced by their prediction without the tested gene's fold. {AS_GIVEN_ADVICE}"
                )
            return is_derived

        blocks = self._get_blocks()
        self._is_derived = np.concatenate(
            [*map(classify_columns, ("context", "background", "covariates"), blocks)]
        )
        if self._is_derived.any():
            targets = np.hstack(blocks)[:, self._is_derived]
            self._predictor = Predictor(self._expression, sample, targets, sizes, varies)


def _draw_permutations(count: int, donor_count: int, seed: int) -> np.ndarray | None:
    """Return `count` random orders of the donors as rows, or None for a `count` of 0."""
    if count * donor_count > _MAX_PERMUTED_VALUES:
        raise InputError(
            f"`permutations={count}` is too many for {donor_count:,} donors. "
            f"The maximum is {_MAX_PERMUTED_VALUES // donor_count:,}."
        )
    orders = np.tile(np.arange(donor_count, dtype=np.int32), (count, 1))
    return np.random.default_rng(seed).permuted(orders, axis=1) if count else None


def _pool_cells(arrays: StudyArrays, pseudocell_size: int) -> tuple[StudyArrays, Pooling]:
    """Form pseudocells of about `pseudocell_size` cells: counts are summed, and everything else is averaged."""
    samples = arrays.donors
    if arrays.groups is not None:
        samples = np.unique(arrays.groups.labels * arrays.donor_count + samples, return_inverse=True)[1]
    groups = assign_pseudocells(arrays.context, samples, pseudocell_size)
    first_cells = np.unique(groups, return_index=True)[1]
    sizes = np.bincount(groups)
    logger.info(f"Pooled into {len(sizes):,} pseudocells.")
    total = build_membership_matrix(groups)
    mean = sparse.diags_array(1 / sizes) @ total
    pooled = replace(
        arrays,
        size_factors=None if arrays.size_factors is None else total @ arrays.size_factors,
        context=mean @ arrays.context,
        background=mean @ arrays.background,
        cell_covariates=mean @ arrays.cell_covariates,
        donors=arrays.donors[first_cells],
        groups=arrays.groups and arrays.groups._replace(labels=arrays.groups.labels[first_cells]),
    )
    weights = 1 / sizes[groups] if arrays.size_factors is None else np.ones(len(groups))
    return pooled, Pooling(groups, weights, sizes)


def _pool_alleles(pooling: Pooling, donor_count: int) -> Pooling:
    """Extend the `pooling` of counts to the values of `Study.alleles`, of which the donors' stay as they are."""
    count = len(pooling.sizes)
    groups = np.r_[
        (pooling.groups + count * np.arange(3)[:, None]).ravel(), 3 * count + np.arange(donor_count)
    ]
    return Pooling(groups, np.ones(len(groups)), np.bincount(groups))
