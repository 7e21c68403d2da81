"""The same results from memory and from disk, in blocks of any size, on several devices and on a cluster."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, get_task_stream
from scipy import sparse

import jaxgen
from jaxgen import InputError, engine
from jaxgen.engine.pickling import serialize_job
from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.operations import load_within_budget
from jaxgen.memory import MemoryConfig
from tests.engine.scans import RangeScan, run_in_memory

# No matrix of these tests fits, and each is cut into several parts and tasks.
TINY = 1e-4
CONVERTERS = {"dense": np.asarray, "csr": sparse.csr_array, "csc": sparse.csc_array}


def write_then_open(adata, path, convert=sparse.csr_array):
    adata = adata.copy()
    adata.X = convert(adata.X.toarray())
    for name in filter(None, adata.layers):
        adata.layers[name] = convert(adata.layers[name].toarray())
    adata.write_zarr(path) if path.suffix == ".zarr" else jaxgen.io.write_counts(adata, path)
    return jaxgen.io.read_counts(path, backed=True)


def assert_same(first, second):
    """Require the same statuses, and numbers within 1e-6: relatively, above 1."""
    pd.testing.assert_frame_equal(first, second, rtol=1e-6, atol=1e-6)


@pytest.fixture(scope="module")
def allelic():
    adata = jaxgen.allelic.simulate(cells=200, features=30, dims=2)

    def run_screen(adata, **options):
        return jaxgen.allelic.screen(adata, "X_state", tests="het", quiet=True, **options)

    return adata, run_screen, run_screen(adata)


@pytest.mark.parametrize("name", ["csr.h5ad", "csc.h5ad", "dense.h5ad", "csr.zarr", "csc.zarr", "dense.zarr"])
def test_the_allelic_screen_from_disk(allelic, tmp_path, name):
    adata, screen, expected = allelic
    backed = write_then_open(adata, tmp_path / name, CONVERTERS[Path(name).stem])
    with engine.memory(2e-5):
        assert isinstance(load_within_budget(backed.X, MemoryConfig(2e-5)), DiskSparseMatrix)
        assert_same(screen(backed, out=tmp_path / "out"), expected)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"features.tsv", "run.json"}


def test_a_damaged_or_oversized_input_is_refused(allelic, cli):
    adata = allelic[0].copy()
    command = "allelic screen counts.h5ad --state X_state --out out --memory 0.02M"
    adata.X.data[-1] = -1
    path = Path("counts.h5ad")

    def run_damaged(damage):
        path.unlink(missing_ok=True)
        jaxgen.io.write_counts(adata, path)
        with h5py.File(path, "r+") as file:
            damage(file["X"])
        return cli(command, status=2)

    assert "in cell 'cell199'" in run_damaged(lambda x: None)
    assert "cannot be read" in run_damaged(lambda x: x["indices"].__setitem__(5, 10**6))
    assert "the limit is" in run_damaged(lambda x: x.attrs.update(shape=(10**10, 30)))
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:20_000])
    assert "cannot be read" in cli(command, status=2)
    assert "such as 16" in cli(command.replace("0.02M", "lots"), status=2)
    assert not Path("out").exists()


def test_a_zarr_that_lacks_a_chunk_is_refused(allelic, tmp_path):
    write_then_open(allelic[0], path := tmp_path / "counts.zarr")
    next(x for x in (path / "X/data").rglob("*") if x.is_file() and x.name.isdigit()).unlink()
    with pytest.raises(InputError, match="cannot be read"):
        allelic[1](jaxgen.io.read_counts(path, backed=True))


@pytest.mark.slow
def test_the_eqtl_screen_from_disk_with_its_own_contexts(tmp_path):
    adata, genotypes, annotation, _ = jaxgen.eqtl.simulate(
        donors=20, cells=16, genes=50, contexts=2, variants=3
    )
    options = {
        "annotation": annotation,
        "donor": "donor",
        "expression_pcs": 1,
        "pseudocells": 2,
        "quiet": True,
    }
    adata.obs["use"] = np.arange(adata.n_obs) % 9 > 0
    expected = jaxgen.eqtl.interaction(adata, genotypes, **options, subset={"use": True})
    jaxgen.io.write_counts(adata, tmp_path / "counts.h5ad")
    backed = anndata.read_h5ad(tmp_path / "counts.h5ad", backed="r")
    with engine.memory(3e-4):
        result = jaxgen.eqtl.interaction(backed, genotypes, **options, subset={"use": True})
    assert_same(result.pairs, expected.pairs)
    assert_same(result.genes, expected.genes)


@pytest.mark.slow
def test_fits_from_disk(tmp_path):
    adata = jaxgen.states.simulate(cells=200, features=60, reads=50)
    backed = write_then_open(adata, tmp_path / "counts.h5ad", sparse.csc_array)
    fits = [
        lambda x: jaxgen.states.fit(x, "lsi", latent=3, quiet=True).embed(x),
        lambda x: jaxgen.pathways.fit(x, {"set": adata.var_names[:25]}, sparse=0, quiet=True).states,
    ]
    for fit in fits:
        with engine.memory(TINY):
            result = fit(backed)
        pd.testing.assert_frame_equal(result, fit(adata), atol=1e-4)


@pytest.mark.slow
def test_a_loopback_cluster_survives_a_killed_worker(allelic, tmp_path):
    def compute_or_die(task):
        if task.number == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), 9)
        return {"number": np.array(task.number), "process": np.array(os.getpid())}

    (adata, screen, expected) = allelic
    with engine.memory(1e-3), engine.cluster(2):
        results = run_in_memory(RangeScan(compute_or_die, 20))
        assert_same(screen(adata), expected)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        ports = [
            x for process in processes for x in process.net_connections() if x.status == psutil.CONN_LISTEN
        ]
    assert {port.laddr.ip for port in ports} == {"127.0.0.1"}
    numbers, workers = zip(*(part.values() for part in results), strict=True)
    assert numbers == tuple(range(20)) and os.getpid() not in workers and (tmp_path / "killed").exists()


@pytest.mark.parametrize("family", [jaxgen.stats.Poisson(), jaxgen.stats.Gaussian()])
def test_a_likelihood_is_equal_on_a_worker(family):
    assert pickle.loads(serialize_job(family)) == family


def test_a_users_cluster_by_client_or_address(allelic, cli):
    adata, screen, expected = allelic
    jaxgen.io.write_counts(adata, "counts.h5ad")
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, set_as_default=False, **local) as client, get_task_stream(client) as stream:
        with engine.cluster(client):
            assert_same(screen(adata), expected)
        cli(
            f"allelic screen counts.h5ad --state X_state --tests het --out run --scheduler {client.scheduler.address}"
        )
    assert len(stream.data) == 2
    np.testing.assert_allclose(jaxgen.io.read_table("run/features.tsv").p_het, expected.p_het)


@pytest.mark.slow
def test_every_screen_on_workers(cli):
    cli("simulate eqtl --donors 30 --cells 24 --genes 60 --contexts 3 --variants 4 --out .")
    cli("livi fit counts.h5ad --donor donor --latent 3 --epochs 2 --memory 1M --out livi")
    eqtl = "counts.h5ad --genotypes genotypes.tsv --annotation annotation.tsv --donor donor"
    for screen in (
        f"eqtl interaction {eqtl} --check",
        f"eqtl association {eqtl}",
        "livi associate livi --genotypes genotypes.tsv",
    ):
        cli(f"{screen} --out one --force")
        cli(f"{screen} --out two --force --workers 2 --memory 0.1")
        assert_same(*(pd.read_parquet(f"{run}/pairs.parquet") for run in ("one", "two")))
        if "--check" in screen:
            assert_same(*(pd.read_table(f"{run}/check.tsv") for run in ("one", "two")))


def run_on_devices():
    """Return a screen's p-values, and a short training's states."""
    adata = jaxgen.allelic.simulate(cells=200, features=30, dims=2)
    table = jaxgen.allelic.screen(adata, "X_state", tests="het", quiet=True)
    return table, jaxgen.states.fit(
        adata, "ldvae", latent=2, hidden=[8], epochs=2, batch_size=32, quiet=True
    ).states


@pytest.mark.slow
def test_three_devices_give_what_one_does(tmp_path):
    code = "import jax, pandas, sys, tests.engine.test_scale as t; assert jax.device_count() == 3; "
    code += "pandas.to_pickle(t.run_on_devices(), sys.argv[1])"
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "three"], cwd=Path(__file__).parents[2], env=env, check=True
    )
    (table, states) = pd.read_pickle(tmp_path / "three")
    expected = run_on_devices()
    assert_same(table, expected[0])
    np.testing.assert_allclose(states, expected[1], atol=1e-3)
