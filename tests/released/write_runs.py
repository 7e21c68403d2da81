"""Write the fixtures of the installed release to tests/released/<version>/: `python tests/released/write_runs.py`.

Run it once for each release, and never change the directory of an earlier one. The runs start in tests/released, so
run.json names the files of inputs/ by relative paths. Those files are simulated, and the fixtures hold their checksums.
"""

import contextlib
import json
from importlib.metadata import version
from pathlib import Path

from typer.testing import CliRunner

import jaxgen
from jaxgen.cli.main import app

from user_parts import build_user_parts  # isort: skip

COUNTS = "inputs/counts.tsv --obs inputs/obs.tsv"
# 12 donors with a categorical and a numeric covariate, and one dominant gene.
COHORT = "inputs/cohort.tsv --obs inputs/cohort-obs.tsv"
TRAINING = "--latent 2 --hidden 4 --epochs 20"
FACTORS = "--gene-sets inputs/sets.gmt --min-genes 5 --dense 1 --iterations 100"

COMMANDS = {
    "scvi": f"states fit {COUNTS} --model scvi --batch donor {TRAINING} --hidden 3",
    "ldvae": f"states fit {COUNTS} --model ldvae --likelihood zinb {TRAINING}",
    "atac": f"states fit {COUNTS} --model atac --time stage {TRAINING} --hidden 3",
    "pca": f"states fit {COUNTS} --model pca --latent 2",
    "lsi": f"states fit {COUNTS} --model lsi --latent 2",
    "livi-covariates": f"livi fit {COHORT} --donor donor --covariates sex,age {TRAINING}",
    "livi-no-refit": f"livi fit {COHORT} --donor donor --no-refit --adversary 1 {TRAINING}",
    "pathways-gaussian": f"pathways fit {COHORT} {FACTORS} --sparse 1 --covariates sex,age",
    "pathways-hurdle": f"pathways fit {COUNTS} {FACTORS} --sparse 0 --noise hurdle",
    "pathways-poisson": f"pathways fit {COUNTS} {FACTORS} --sparse 0 --noise poisson",
    "pathways-hurdle-embed": f"pathways embed {{release}}/pathways-hurdle {COUNTS}",
    "pathways-poisson-embed": f"pathways embed {{release}}/pathways-poisson {COUNTS}",
    "allelic-screen": "allelic screen inputs/allelic.h5ad --state X_state --base-rate 0.5",
    "eqtl-interaction": f"eqtl interaction {COHORT} --genotypes inputs/genotypes.tsv --donor donor "
    "--context context --pairs inputs/pairs.tsv",
    "eqtl-association": "eqtl association inputs/eqtl/counts.h5ad --genotypes inputs/eqtl/genotypes.tsv "
    "--annotation inputs/eqtl/annotation.tsv --donor donor --context X_context --by cell_type",
    "eqtl-finemap": "eqtl finemap {release}/eqtl-association",
}


def normalise_run(directory):
    """Remove report.html for its size, and replace the only absolute path of run.json."""
    (directory / "report.html").unlink(missing_ok=True)
    record_path = directory / "run.json"
    record = json.loads(record_path.read_text("utf-8"))
    if "working_directory" in record:
        record["working_directory"] = "."
        record_path.write_text(json.dumps(record, indent=1) + "\n", "utf-8")


def write_runs(release_directory):
    release_directory.mkdir()
    for name, command in COMMANDS.items():
        arguments = [
            *command.format(release=release_directory).split(),
            "--out",
            str(release_directory / name),
        ]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        normalise_run(release_directory / name)  # before a later command records its checksums
    adata = jaxgen.io.read_counts("inputs/counts.tsv")
    parts = build_user_parts(adata.n_vars, seed=0)
    jaxgen.states.fit(adata, "scvi", latent=2, epochs=20, **parts).save(release_directory / "user-parts")
    normalise_run(release_directory / "user-parts")


if __name__ == "__main__":
    with contextlib.chdir(Path(__file__).parent):
        write_runs(Path(version("jaxgen")))
