"""The options of the eQTL commands. `api` documents them."""

import os
import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import jax
import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import io
from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.io.genotypes import GenotypePaths
from jaxgen.io.tables import parse_column, read_columns
from jaxgen.prep.annotations import Annotation
from jaxgen.prep.donors import count_requested_pcs, is_keyword
from jaxgen.prep.kernel_features import SCREEN_KERNELS
from jaxgen.runs.allele_files import list_allele_file
from jaxgen.runs.options import (
    Options,
    declare_input,
    list_genotype_files,
    list_kinship_files,
    list_table_file,
)
from jaxgen.stats.families import Family, Gaussian, NegativeBinomial, Poisson
from jaxgen.validation import require_choice, require_fraction, require_integer, require_ranges

GenotypeSource: TypeAlias = GenotypePaths | pd.DataFrame | io.Genotypes
Table: TypeAlias = Path | pd.DataFrame

GENES_FILE = "genes.tsv"
EGENES_FILE = "egenes.tsv"
AS_GIVEN_ADVICE = "If they were not computed from this expression, `as_given=True` keeps them."
CHOOSE_PAIRS = "choose what to test with one of `annotation`, `pairs` and `all_pairs`."
TRANS_MAX_P = 1e-5
"""The default `max_p` of a trans screen, as in tensorQTL."""
_PERMUTATION_RANGE = 100, 100_000
_LIKELIHOODS = {"poisson": Poisson, "nb": NegativeBinomial, "gaussian": Gaussian}


def find_gene_table(pairs: object) -> pathlib.Path | None:
    """Return the genes.tsv of the screen whose run directory `pairs` names, or None if it is anything else."""
    path = pathlib.Path(pairs, GENES_FILE) if isinstance(pairs, str | os.PathLike) else None
    return path if path is not None and os.access(path, os.F_OK) else None


def read_q_values(path: pathlib.Path) -> pd.DataFrame:
    """Return phenotype_id, variant_id and qval of a screen's table of genes. Its other columns are not validated."""
    with report_read_errors(path, "a screen's table of genes"):
        table = read_columns(path)[["phenotype_id", "variant_id", "qval"]]
    return table.assign(qval=parse_column(table.qval, False, path))


def _list_pair_files(pairs: object) -> list[pathlib.Path]:
    if gene_table := find_gene_table(pairs):
        return [gene_table]
    return list_table_file(pathlib.Path(pairs) if isinstance(pairs, str) else pairs)


def _list_allelic_counts(counts: object) -> list[pathlib.Path]:
    return [pathlib.Path(counts)] if isinstance(counts, str | os.PathLike) else []


@dataclass(frozen=True, kw_only=True)
class Inputs(Options):
    """The keyword arguments that `interaction`, `association` and `effects` share, as `interaction` documents them."""

    genotypes: GenotypeSource | None = declare_input(list_genotype_files)
    donor: str | None = None
    context: Annotation | None = declare_input()
    kernel: str = "linear"
    background: Annotation | None = declare_input()
    covariates: Annotation | None = declare_input()
    kinship: Table | None = declare_input(list_kinship_files, default="auto")
    size_factor: str | None = None
    as_given: bool = False
    annotation: Table | None = declare_input()
    window: int = 1_000_000
    pairs: Table | None = declare_input(_list_pair_files)
    all_pairs: bool = False
    genes: Path | Sequence[str] | None = declare_input()
    min_detected: float = 0.1
    maf: float = 0.05
    likelihood: str | Family | None = None
    expression_pcs: int = 0
    genotype_pcs: int | str = "auto"
    pseudocells: int = 1
    layer: str | None = None
    subset: Mapping[str, object] | None = None
    seed: int = 0
    model: str | type = "robust"
    allele1: Path | None = declare_input(list_allele_file)
    allele2: Path | None = declare_input(list_allele_file)
    allelic_counts: AnnData | Path | None = declare_input(_list_allelic_counts)

    def __post_init__(self) -> None:
        if self.all_pairs and (self.annotation is not None or self.pairs is not None):
            raise InputError(CHOOSE_PAIRS)
        require_ranges(min_detected=(self.min_detected, 0, 1), maf=(self.maf, 0, 0.5))
        if not isinstance(self.likelihood, Family | None):
            require_choice("likelihood", self.likelihood, _LIKELIHOODS)
        if any(np.ndim(parameter) for parameter in jax.tree.leaves(self.likelihood)):
            raise InputError(
                "the parameters of `likelihood` must be scalars, which hold for every cell and gene."
            )
        require_choice("kernel", self.kernel, SCREEN_KERNELS)
        count_requested_pcs(self.genotype_pcs)
        require_integer(0, window=self.window, seed=self.seed, expression_pcs=self.expression_pcs)
        require_integer(1, pseudocells=self.pseudocells)
        if self.allele2 is not None and not self.has_alleles:
            raise InputError("give the reads of each haplotype: `allele1` as well as `allele2`.")
        if self.has_alleles and self.model != "robust":
            raise InputError('reads by haplotype need `model="robust"`.')
        if self.allele1 is not None and self.allele1 == self.allele2:
            raise InputError(
                f"`allele1` and `allele2` are both {str(self.allele1)!r}. Give each haplotype's reads."
            )

    @property
    def has_alleles(self) -> bool:
        """Whether reads by haplotype are tested beside the total counts."""
        return self.allele1 is not None or self.allelic_counts is not None

    @property
    def family(self) -> Family | None:
        """The `likelihood`, or None if the data decide."""
        return _LIKELIHOODS[self.likelihood]() if isinstance(self.likelihood, str) else self.likelihood

    @property
    def needs_all_variants(self) -> bool:
        """Whether variants outside the tested pairs are read, for the kinship or for genotype PCs."""
        has_pcs = self.genotype_pcs == "auto" or count_requested_pcs(self.genotype_pcs) > 0
        return has_pcs or self.is_trans or is_keyword(self.kinship, "auto")

    @property
    def has_no_context(self) -> bool:
        """Whether `context` is "none"."""
        return is_keyword(self.context, "none")

    @property
    def tests_context(self) -> bool:
        """Whether the command tests or estimates the context's interactions."""
        return True

    @property
    def group_column(self) -> str | None:
        """The obs column of the groups that are tested separately."""
        return None

    @property
    def is_trans(self) -> bool:
        """Whether the variants outside each gene's window are tested."""
        return False

    @property
    def label_columns(self) -> list[str | None]:
        """The obs columns that are text even if they look like numbers."""
        return [self.donor, self.group_column, *(self.subset or ())]


@dataclass(frozen=True, kw_only=True)
class ScreenOptions(Inputs):
    """The options of `interaction`, which `association` extends."""

    check: bool
    max_p: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction("max_p", self.max_p)


@dataclass(frozen=True, kw_only=True)
class AssociationOptions(ScreenOptions):
    """The options of `association`."""

    by: str | None = None
    trans: bool = False
    permutations: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer(0, permutations=self.permutations)
        if self.permutations:
            require_ranges(permutations=(self.permutations, *_PERMUTATION_RANGE))
        is_set = {"by": self.by is not None, "trans": self.trans, "permutations": self.permutations > 0}
        for name in filter(is_set.get, is_set):
            if self.model != "robust":
                raise InputError(f'`{name}` needs `model="robust"`.')
            if self.has_alleles and name != "by":
                raise InputError(
                    f"`{name}` is for total counts alone. Leave out either it or the allelic reads."
                )
        conflicts = {"pairs": self.pairs is not None, "all_pairs": self.all_pairs} | is_set
        for name in filter(conflicts.get, conflicts):
            if self.trans and name != "trans":
                advice = " Choose one group with `subset`." if name == "by" else " Remove one of them."
                raise InputError(f"`trans` cannot be combined with `{name}`.{advice}")

    @property
    def tests_context(self) -> bool:
        return False

    @property
    def group_column(self) -> str | None:
        return self.by

    @property
    def is_trans(self) -> bool:
        return self.trans


@dataclass(frozen=True, kw_only=True)
class EffectsOptions(Inputs):
    """The options of `effects` and `variance`."""

    fdr: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction("fdr", self.fdr)
