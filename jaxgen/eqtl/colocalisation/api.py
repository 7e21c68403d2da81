"""The command `coloc`."""

from functools import partial

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.eqtl.colocalisation.columns import COLOC_FILE, OUTLIERS_FILE, SHARED_THRESHOLD
from jaxgen.eqtl.colocalisation.inputs import ColocOptions, load_gwas
from jaxgen.eqtl.colocalisation.mapped_run import MappedRun
from jaxgen.eqtl.colocalisation.results import Colocalisation, create_empty_result
from jaxgen.eqtl.colocalisation.scan import ColocScan
from jaxgen.eqtl.inputs import GenotypeSource, Table
from jaxgen.io.formats import Path
from jaxgen.runs.directory import Files
from jaxgen.stats.colocalisation import PRIOR_SHARED


def coloc(
    run: Path,
    gwas: Table,
    *,
    ld_reference: GenotypeSource | None = None,
    trait: str = "auto",
    trait_sd: float | None = None,
    prior_shared: float = PRIOR_SHARED,
    keep_ambiguous: bool = False,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Colocalisation:
    """Test whether each fine-mapped signal shares its causal variant with a GWAS signal in its window.

    Variants are matched by position and alleles, so all inputs need one genome build.

    Args:
        run: The run directory of `finemap`.
        gwas: Summary statistics of GWAS-SSF, PLINK 2, regenie, BOLT-LMM or fastGWA: a file, or a table.
        ld_reference: Genotypes of the GWAS's ancestry, in any format of a screen. The GWAS is then fine-mapped too,
            without the variants that contradict their LD. By default, it is assumed to have one signal in a window.
        trait: "quantitative" or "case-control". "auto" takes the second if the columns show it, as odds ratios do.
        trait_sd: The sd of a quantitative trait. By default it is estimated from the standard errors and the
            sample size, and is 1 without a sample size.
        prior_shared: The prior probability that a variant causes both signals, beside 1e-4 for either alone.
        keep_ambiguous: Keep A/T and C/G variants. Use it only if all inputs are on the forward strand.
        out: A directory to write to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The posterior probabilities of coloc's five hypotheses, for each pair of signals.
    """
    options = ColocOptions(
        run=run,
        gwas=gwas,
        ld_reference=ld_reference,
        trait=trait,
        trait_sd=trait_sd,
        prior_shared=prior_shared,
        keep_ambiguous=keep_ambiguous,
    )
    files = [COLOC_FILE, OUTLIERS_FILE]
    with engine.open_run(
        "eqtl coloc", None, options, files=files, out=out, force=force, quiet=quiet
    ) as session:
        result = _compare_run(MappedRun.from_directory(run), options, session)
        return session.publish_result(result, partial(_format_files, result), _summarise_result(result))


def _compare_run(run: MappedRun, options: ColocOptions, session: engine.RunSession) -> Colocalisation:
    if run.signals.empty:
        return create_empty_result(run, session.manifest)
    with session.time_stage("prepare"):
        gwas = load_gwas(options, run.regions, session.config.memory.scratch_directory)
    with session.time_stage("coloc"):
        return engine.run_scan(ColocScan(run, gwas, float(options.prior_shared)), session, "Colocalising")


def _format_files(result: Colocalisation) -> Files:
    return {COLOC_FILE: io.format_table(result.coloc), OUTLIERS_FILE: io.format_table(result.ld_outliers)}


def _summarise_result(result: Colocalisation) -> str:
    best = result.coloc.groupby([*result.coloc.filter(["phenotype_id", "group", "credible_set"])]).pp_h4.max()
    return (
        f"{(best > SHARED_THRESHOLD).sum():,} of {best.count():,} compared signals have pp_h4 > {SHARED_THRESHOLD}. "
        f"Another {best.isna().sum():,} have a status in place of posteriors."
    )
