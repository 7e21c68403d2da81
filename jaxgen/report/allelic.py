"""The report of an allelic screen."""

from functools import partial

import pandas as pd

from jaxgen import plot
from jaxgen.allelic.columns import CHECKS, REPORTED_FDR, SCREEN_COLUMNS, STATUSES, TESTS
from jaxgen.report.page import render_page, select_hits, summarise_statuses
from jaxgen.report.pictures import draw_panels
from jaxgen.stats.multiple import genomic_control


def allelic_screen(table: pd.DataFrame) -> str:
    """Render the report of an allelic screen.

    Args:
        table: The result of `jaxgen.allelic.screen`.

    Returns:
        A self-contained HTML page.
    """
    manifest = table.attrs.get("run", {})
    tests = {name: _summarise_test(table, name) for name in TESTS if f"p_{name}" in table}
    qq_panels = {name.title(): partial(plot.qq, table[f"mlog10p_{name}"]) for name in tests}
    distribution_panels = {
        "Allelic rate": partial(plot.rates, table, base_rate=manifest.get("base_rate")),
        "Dispersion": partial(plot.dispersions, table),
    }
    is_hit = (table[[f"q_{name}" for name in tests]] < REPORTED_FDR).any(axis=1)
    # The first test is Het if it was run, whose hits a constant imbalance would otherwise crowd out.
    ranks = table[[f"mlog10p_{name}" for name in tests]].dropna(how="all")
    ranks.insert(0, "is_hit", is_hit[ranks.index])
    ranked = table.loc[ranks.sort_values([*ranks], ascending=False).index]
    columns = ["feature", "n_cells", "n_reads", "rate", "dispersion", f"p_{next(iter(tests))}"]
    columns += [*(f"q_{name}" for name in tests), *(["rho"] if "joint" in tests else [])]
    comparison = None
    if {"het", "hom"} <= {*tests}:
        comparison = draw_panels({"": partial(plot.het_against_hom, table)}, 5.5)
    return render_page(
        "allelic_screen.html",
        run=manifest,
        n_features=len(ranked),
        hit_count=is_hit.sum(),
        top=select_hits(ranked, is_hit)[columns],
        comparison=comparison,
        tests=tests,
        checks=_summarise_checks(table) if "p_permuted" in table else None,
        qq=draw_panels(qq_panels),
        distributions=draw_panels(distribution_panels),
        left_out=summarise_statuses(table, "feature", STATUSES.descriptions),
        columns=SCREEN_COLUMNS,
    )


def _summarise_test(table: pd.DataFrame, test: str) -> dict[str, object]:
    tested = table[table[f"p_{test}"].notna()]
    return {
        "alternative": (TESTS | CHECKS)[test],
        "tested": len(tested),
        "hits": (tested[f"q_{test}"] < REPORTED_FDR).sum(),
        "inflation": genomic_control(tested[f"p_{test}"].to_numpy()) if len(tested) else float("nan"),
    }


def _summarise_checks(table: pd.DataFrame) -> dict[str, object]:
    hits = table[table.q_het < REPORTED_FDR]
    panels = {
        "Het, states permuted": partial(plot.qq, table.mlog10p_permuted),
        "Het's hits, against their totals": partial(plot.qq, hits.mlog10p_total),
    }
    return {
        "qq": draw_panels(panels),
        "hits": len(hits),
        "total_hits": (hits.q_total < REPORTED_FDR).sum(),
        "permuted": _summarise_test(table, "permuted"),
    }
