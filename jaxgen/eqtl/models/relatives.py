"""The families of donors whose terms are summed in a sign-flip test."""

import numpy as np

from jaxgen.errors import InputError
from jaxgen.messages import logger
from jaxgen.prep.relatedness import RELATEDNESS_THRESHOLD, assign_families
from jaxgen.stats.flips import Families

MIN_FAMILIES = 10


def find_families(kinship: np.ndarray | None, covariates: np.ndarray) -> Families | None:
    """Return the families in `kinship` that the donors' `covariates` do not explain, or None if there are none."""
    if kinship is None:
        return None
    labels = assign_families(kinship, covariates)
    sizes = np.bincount(labels)
    if sizes.max() == 1:
        logger.info(f"Kinship: no two donors have a relatedness above {RELATEDNESS_THRESHOLD}.")
        return None
    summary = (
        f"{len(labels):,} donors form {len(sizes):,} families at a relatedness above {RELATEDNESS_THRESHOLD}"
    )
    effective_count = len(labels) ** 2 / (sizes**2).sum()
    if effective_count < MIN_FAMILIES:
        raise InputError(
            f"{summary}, the largest of {sizes.max():,}. The effective number of independent families is "
            f"{effective_count:.1f}, and the sign-flip test requires at least {MIN_FAMILIES}. If ancestry links them, "
            "add `genotype_pcs` or an ancestry covariate."
        )
    logger.info(f"Kinship: {summary}. Each counts as one unit.")
    return Families.from_labels(labels)
