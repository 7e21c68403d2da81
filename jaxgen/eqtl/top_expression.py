"""The observed expression of a screen's strongest genes by genotype. As a mean, it shows no donor's genotype."""

import numpy as np
import pandas as pd

from jaxgen.eqtl.context_levels import choose_context_column, find_context_levels
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.scan import ScanInputs
from jaxgen.eqtl.study import Study

_MIN_DONORS = 3
_EXPRESSION_COLUMNS = ["phenotype_id", "variant_id", "context", "level", "genotype", "n_donors", "mean", "se"]


def build_expression_table(hits: pd.DataFrame, inputs: ScanInputs, designs: FoldDesigns) -> pd.DataFrame:
    """Return `Screen.top_expression` for the `hits`, which have phenotype_id, variant_id and any top_context."""
    study = inputs.study
    columns = inputs.genes.set_index("phenotype_id").column
    ids = inputs.genotypes.variants.variant_id
    ids = ids[ids.isin(hits.variant_id.tolist())]
    sizes = designs.compute_sizes()
    tables = []
    for hit in hits.to_dict("records"):
        values = study.expression[:, np.array([columns[hit["phenotype_id"]]])].toarray().ravel().astype(float)
        dosages = inputs.genotypes.read(ids.index[ids == hit["variant_id"]].to_numpy(), study.genotyped)[0]
        name, levels = "", pd.Categorical.from_codes(np.zeros(len(values), int), ["all cells"])
        if study.groups is not None:
            name, levels = str(inputs.options.group_column), study.groups
        elif inputs.options.tests_context:
            context = designs.given_context
            column = hit.get("top_context")
            if column not in context:
                normalised = values if sizes is None else values / sizes
                centred = dosages[study.donors] - np.nanmean(dosages)
                column = choose_context_column(context, (normalised - np.nanmean(normalised)) * centred)
            name, levels = find_context_levels(context, str(column))
        table = _average_by_genotype(values, sizes, dosages, levels, study)
        tables.append(
            table.assign(phenotype_id=hit["phenotype_id"], variant_id=hit["variant_id"], context=name)
        )
    return pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(columns=_EXPRESSION_COLUMNS)


def _average_by_genotype(
    values: np.ndarray, sizes: np.ndarray | None, dosages: np.ndarray, levels: pd.Categorical, study: Study
) -> pd.DataFrame:
    """Average each donor's cells of a level, and then the donors of each genotype."""
    is_observed = ~np.isnan(values)
    keys = levels.codes.astype(int) * len(dosages) + study.donors
    sums, weights = (
        np.bincount(keys, np.where(is_observed, x, 0), len(levels.categories) * len(dosages))
        for x in (values, 1.0 if sizes is None else sizes)
    )
    donors = pd.DataFrame(
        {
            "level": pd.Categorical.from_codes(np.arange(len(sums)) // len(dosages), levels.categories),
            "genotype": np.tile(np.rint(dosages), len(levels.categories)),
            "value": sums / np.where(weights > 0, weights, np.nan),
        }
    )
    table = donors.groupby(["level", "genotype"], observed=True).value.agg(
        n_donors="count", mean="mean", se="sem"
    )
    return table[table.n_donors >= _MIN_DONORS].reset_index().astype({"level": str, "genotype": int})
