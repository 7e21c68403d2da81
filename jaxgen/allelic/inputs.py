"""The options of the allelic commands."""

import os
import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypeAlias

import pandas as pd

from jaxgen.allelic.columns import FEATURES_FILE, TESTS
from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.io.genotypes import GenotypePaths
from jaxgen.prep.annotations import Annotation
from jaxgen.prep.kernel_features import SCREEN_KERNELS
from jaxgen.runs.allele_files import ALLELE1_LAYER, list_allele_file
from jaxgen.runs.checksums import MANIFEST
from jaxgen.runs.options import Options, declare_input, list_genotype_files
from jaxgen.stats import kernels
from jaxgen.stats.families import BetaBinomial, Binomial, Gaussian
from jaxgen.validation import require_choice, require_fraction, require_integer, require_ranges

Features: TypeAlias = Path | Sequence[str] | pd.Index | pd.Series | pd.DataFrame
"""Names, as a list or joined by commas; a file of names; or a screen's directory or table, for its hits."""

COUNT_FAMILIES: dict[str, type[BetaBinomial]] = {"beta-binomial": BetaBinomial, "binomial": Binomial}
RATE_FAMILIES: dict[str, type[BetaBinomial] | type[Gaussian]] = {**COUNT_FAMILIES, "gaussian": Gaussian}
KERNELS: dict[str, kernels.Kernel] = {"linear": kernels.linear, "rbf": kernels.rbf, "matern": kernels.matern}
_MAX_INDUCING = 1000


def _list_feature_files(value: object) -> list[pathlib.Path]:
    """Return the file of names, or the files that are read from a screen's directory."""
    if not isinstance(value, str | os.PathLike) or not os.access(value, os.F_OK):
        return []
    path = pathlib.Path(value)
    return [path / FEATURES_FILE, path / MANIFEST] if path.is_dir() else [path]


@dataclass(frozen=True, kw_only=True)
class Inputs(Options):
    """The options that `screen`, `rates` and `groups` share. `screen` documents them in full.

    Attributes:
        covariates: Fixed effects on the logit rate.
        donor: The obs column of the donors, or "none".
        one_individual: Whether all cells come from one individual.
        min_cells: The minimum number of cells with reads for a feature to be tested.
        layer: The layer of the totals, if not X.
        allele1: The layer, column or file of allele 1.
        allele2: The layer, column or file of the other allele.
        genotypes: The donors' VCF or BCF files.
        regions: The genes or peaks to sum the variants' counts to.
        hybrid: Whether ALT is always one parent's allele.
        pairs: The variant that orients each feature.
        subset: The obs values of the cells to use.
        seed: The seed of every random step.
    """

    covariates: Annotation | None = declare_input()
    donor: str | None = None
    one_individual: bool = False
    min_cells: int = 10
    layer: str | None = None
    allele1: Path = declare_input(list_allele_file, default=ALLELE1_LAYER)
    allele2: Path | None = declare_input(list_allele_file)
    genotypes: GenotypePaths | None = declare_input(list_genotype_files)
    regions: Path | pd.DataFrame | None = declare_input()
    hybrid: bool = False
    pairs: Path | pd.DataFrame | None = declare_input()
    subset: Mapping[str, object] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_integer(1, min_cells=self.min_cells)
        require_integer(0, seed=self.seed)


@dataclass(frozen=True, kw_only=True)
class ImbalanceOptions(Inputs):
    """The options of `screen`."""

    state: Annotation | None = declare_input()
    tests: str | Sequence[str] = tuple(TESTS)
    base_rate: float | Literal["auto"] = "auto"
    likelihood: str = "beta-binomial"
    kernel: str = "linear"
    degree: int = 1
    unphased: bool = False
    check: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("likelihood", self.likelihood, COUNT_FAMILIES)
        require_integer(1, degree=self.degree)
        require_choice("kernel", self.kernel, SCREEN_KERNELS)
        if self.kernel != "linear" and self.degree > 1:
            raise InputError('`kernel="rbf"` includes what `degree` adds. Give only one of them.')
        tests = self.parse_tests()
        if self.base_rate != "auto" and not (isinstance(self.base_rate, Real) and 0 < self.base_rate < 1):
            raise InputError(
                f"`base_rate` must be 'auto' or a number between 0 and 1, such as 0.5, not {self.base_rate!r}."
            )
        if self.unphased and self.base_rate not in ("auto", 0.5):
            raise InputError(
                f"`unphased` treats the two alleles symmetrically, so `base_rate` must be 0.5, not {self.base_rate}."
            )
        if self.check and "het" not in tests:
            raise InputError(f"`check` repeats Het, but `tests` is {format_names(tests)}. Add het.")

    def parse_tests(self) -> tuple[str, ...]:
        """Return the names in `tests`, in the order of the result's columns."""
        items = self.tests.split(",") if isinstance(self.tests, str) else self.tests
        names = {name.strip().lower() for name in items}
        if not names or names - {*TESTS}:
            invalid = format_names(sorted(names - {*TESTS}))
            raise InputError(f"`tests` takes any of {format_names(TESTS)}, not {invalid}.")
        return tuple(test for test in TESTS if test in names)


@dataclass(frozen=True, kw_only=True)
class FollowUpOptions(Inputs):
    """The options that `rates` and `groups` share."""

    features: Features | None = declare_input(_list_feature_files)
    fdr: float = 0.05
    likelihood: str = "beta-binomial"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_fraction("fdr", self.fdr)


@dataclass(frozen=True, kw_only=True)
class RatesOptions(FollowUpOptions):
    """The options of `rates`."""

    state: Annotation | None = declare_input()
    kernel: str | kernels.Kernel = "linear"
    inducing: int = 64
    degree: int = 1
    scores: Annotation | None = declare_input()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.kernel):
            require_choice("kernel", self.kernel, KERNELS)
        require_choice("likelihood", self.likelihood, RATE_FAMILIES)
        require_integer(1, inducing=self.inducing, degree=self.degree)
        require_ranges(inducing=(self.inducing, 1, _MAX_INDUCING))


@dataclass(frozen=True, kw_only=True)
class GroupsOptions(FollowUpOptions):
    """The options of `groups`."""

    by: str

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("likelihood", self.likelihood, COUNT_FAMILIES)


def require_phase_source(options: Inputs) -> None:
    """Refuse contradictory options on phase. A follow-up command has them all only once it has inherited."""
    if options.genotypes is None and options.pairs is not None:
        raise InputError("`pairs` needs the donors' phased `genotypes`.")
    if options.hybrid and options.genotypes is not None:
        raise InputError("`hybrid` replaces `genotypes`. Give only one of them.")
    if options.genotypes is None and options.regions is not None and not options.hybrid:
        raise InputError(
            "summing variants to `regions` needs their phase. Give phased `genotypes`, or add `hybrid=True` if ALT "
            "is always the same parent's allele."
        )
