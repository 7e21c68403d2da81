import hashlib
import inspect
import json
import re
from itertools import chain
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command

import jaxgen
from jaxgen.allelic.columns import GROUP_COLUMNS, RATE_COLUMNS, SCREEN_COLUMNS, STATUSES
from jaxgen.cli.main import app


def read_features(directory):
    return pd.read_csv(Path(directory, "features.tsv"), sep="\t")


@pytest.fixture
def counts_file(adata, cli):
    jaxgen.io.write_counts(adata, "counts.h5ad")


@pytest.mark.usefixtures("counts_file", "skip_reports")
def test_the_command_writes_the_python_result(adata, cli):
    flags = "--state X_state --subset donor=donor0 --subset donor=donor1"
    assert cli(f"allelic screen counts.h5ad {flags} --out run --quiet") == ""
    expected = jaxgen.allelic.screen(adata, "X_state", subset={"donor": ["donor0", "donor1"]}, out="python")
    for directory in "run", "python":
        pd.testing.assert_frame_equal(read_features(directory), expected, check_dtype=False)


@pytest.mark.usefixtures("counts_file", "skip_reports")
def test_the_manifest_describes_the_run(adata, cli):
    cli("allelic screen counts.h5ad --state X_state --out run")
    manifest = json.loads(Path("run/run.json").read_text("utf-8"))
    assert manifest["inputs"] == {"counts.h5ad": hashlib.sha256(Path("counts.h5ad").read_bytes()).hexdigest()}
    assert manifest["format_version"] == 1
    assert manifest["base_rate"] == jaxgen.allelic.screen(adata, "X_state").attrs["run"]["base_rate"]
    assert manifest["arguments"]["state"] == "X_state"
    assert {"versions", "device", "seconds"} <= set(manifest)


@pytest.mark.usefixtures("counts_file", "skip_reports")
def test_only_force_replaces_a_finished_run(cli):
    command = "allelic screen counts.h5ad --state X_state --out run"
    cli(command)
    assert "--force" in cli(command, "--tests", "hom", status=2)
    assert "p_het" in read_features("run")
    cli(command, "--tests", "hom", "--force")
    assert "p_het" not in read_features("run")


def test_python_reads_the_files_that_the_command_reads(adata, cli):
    adata.to_df().to_csv("total.csv")
    adata.to_df("allele1").to_csv("allele1.csv")
    adata.obs.to_csv("cells.csv")
    source = jaxgen.runs.CountsFile("total.csv", obs="cells.csv")
    table = jaxgen.allelic.screen(source, "cluster", allele1=Path("allele1.csv"))
    pd.testing.assert_frame_equal(table, jaxgen.allelic.screen(adata, "cluster"))


def test_simulate_writes_the_counts_that_it_returns(tmp_path):
    adata = jaxgen.allelic.simulate(cells=20, features=3, out=tmp_path)
    assert not (jaxgen.io.read_counts(tmp_path / "counts.h5ad").X != adata.X).nnz
    assert jaxgen.io.read_table(tmp_path / "truth.tsv").index.tolist() == adata.var_names.tolist()


@pytest.mark.usefixtures("skip_reports")
@pytest.mark.parametrize(
    "counts",
    [
        "total.csv --allele1 allele1.tsv.gz",
        "allele1.tsv.gz --allele2 allele2.csv",
        "total_t.csv --allele1 allele1_t.csv --transpose",
    ],
)
def test_two_tables_give_the_result_of_an_h5ad(adata, cli, counts):
    adata.obs["donor"] = adata.obs.donor.cat.rename_categories(["007", "7", "1e5"])
    total = adata.to_df()
    allele1 = adata.to_df("allele1")
    total.to_csv("total.csv")
    allele1.to_csv("allele1.tsv.gz", sep="\t", index_label=False)
    (total - allele1).iloc[::-1, ::-1].to_csv("allele2.csv", sep=";")
    total.T.to_csv("total_t.csv", index_label="gene")
    allele1.T.to_csv("allele1_t.csv", index_label="gene")
    adata.obs[::-1].to_csv("cells.csv")
    cli(f"allelic screen {counts} --obs cells.csv --state cluster --donor donor --covariates age --out run")
    expected = jaxgen.allelic.screen(adata, "cluster", donor="donor", covariates="age")
    pd.testing.assert_frame_equal(read_features("run"), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.h5ad", "absent.h5ad: cannot be read"),
        ("truncated.h5ad", "truncated.h5ad: cannot be read.*complete"),
        ("counts.h5ad --state X_pca", "counts.h5ad: --state 'X_pca'.*'X_state'"),
        ("counts.h5ad --base-rate 0,5", "between 0 and 1"),
        ("counts.h5ad --subset donor0", "COLUMN=VALUE"),
        ("total.csv", "total.csv: .*--allele1"),
        ("genes.csv --allele1 genes.csv", "genes.csv: .*--transpose"),
        ("total.csv --allele1 fewer.csv", "fewer.csv: the cells differ from those of total.csv.*'cell0'"),
    ],
)
def test_invalid_input_gives_one_message_without_output(adata, cli, arguments, message):
    jaxgen.io.write_counts(adata, "counts.h5ad")
    Path("truncated.h5ad").write_bytes(Path("counts.h5ad").read_bytes()[:5000])
    adata.to_df().to_csv("total.csv")
    adata.to_df()[1:].to_csv("fewer.csv")
    adata.to_df().T.to_csv("genes.csv", index_label="Gene")
    output = cli(f"allelic screen {arguments} --out run --quiet", status=2)
    assert re.fullmatch(f"error: .*{message}.*\n", output)
    assert not Path("run").exists()


def test_names_are_escaped(adata, cli):
    adata.var_names = ["<b>x</b>", "=SUM(A1)", "<script>", *adata.var_names[3:]]
    adata.obs["<i>"] = adata.obs.cluster
    adata.X[:, 2] = 0
    adata.layers["allele1"][:, 2] = 0
    jaxgen.io.write_counts(adata, "counts.h5ad")
    cli("allelic screen counts.h5ad --state <i> --out run")
    report = Path("run/report.html").read_text("utf-8")
    assert re.findall("<(b|i|script)>", report) == ["script"]  # that of the tables
    assert all(f"&lt;{tag}&gt;" in report for tag in ("b", "i", "script"))
    assert read_features("run").feature[1] == "'=SUM(A1)"


def test_a_screen_with_nothing_to_test_gives_the_usual_files(adata, cli):
    jaxgen.io.write_counts(adata, "counts.h5ad")
    cli("allelic screen counts.h5ad --state X_state --min-cells 500 --out run")
    assert list(read_features("run")) == list(jaxgen.allelic.screen(adata, "X_state"))
    assert "too_few_cells" in Path("run/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("allelic screen", jaxgen.allelic.screen),
        ("allelic rates", jaxgen.allelic.rates),
        ("allelic groups", jaxgen.allelic.groups),
        ("simulate allelic", jaxgen.allelic.simulate),
    ],
)
def test_commands_have_the_defaults_of_their_functions(command, function):
    group, name = command.split()
    defaults = {x.name: x.default for x in get_command(app).commands[group].commands[name].params}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.default is not parameter.empty and parameter.name != "out":
            expected = parameter.default
            assert defaults[parameter.name] == (
                ",".join(expected) if isinstance(expected, tuple) else expected
            )


def test_the_docs_list_every_declared_name():
    page = "".join(path.read_text("utf-8") for path in Path(__file__).parents[2].glob("docs/allelic*.md"))
    for name, meaning in chain(
        *map(dict.items, (SCREEN_COLUMNS, RATE_COLUMNS, GROUP_COLUMNS, STATUSES.descriptions))
    ):
        assert f"| `{name}` | {meaning} |" in page
