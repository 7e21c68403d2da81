"""What can be checked of accelerators on a CPU: their branches, a task's transfers, and that kernels lower for them."""

import re
from collections import Counter
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse

import jaxgen
from jaxgen.devices import DeviceProfile
from jaxgen.engine import clusters, compilation, config, ragged
from jaxgen.engine.training import choose_batch_size
from jaxgen.eqtl import kernels
from jaxgen.eqtl.folds import FOLD_COUNT
from jaxgen.matrix import column_chunks
from jaxgen.nn.device_loader import move_to_device

UNPORTABLE = r"complex<f64>|callback"


def export_program(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments).mlir_module()


@pytest.fixture(scope="module")
def cohort():
    return jaxgen.eqtl.simulate(
        donors=30, cells=24, genes=60, contexts=3, variants=4, variance=0.5, cell_types=2, cases=0.5
    )


def run_eqtl(cohort, command="interaction", **options):
    options = {
        "annotation": cohort.annotation,
        "donor": "donor",
        "context": "X_context",
        "quiet": True,
    } | options
    return getattr(jaxgen.eqtl, command)(cohort.adata, cohort.genotypes, **options).pairs


def run_variance(cohort):
    options = {"pairs": cohort.truth, "donor": "donor", "context": "X_context", "quiet": True}
    return jaxgen.eqtl.variance(cohort.adata, cohort.genotypes, **options)


def run_haplotypes(command):
    phased = jaxgen.eqtl.simulate(donors=30, cells=24, genes=60, contexts=3, variants=4, allelic=0.3)
    return run_eqtl(phased, command, allele1="allele1", allele2="allele2")


def run_allelic(_):
    return jaxgen.allelic.screen(
        jaxgen.allelic.simulate(cells=200, features=30, dims=2), "X_state", quiet=True
    )


SCREENS = {
    "interaction": run_eqtl,
    "allelic": run_allelic,
    "association": lambda cohort: run_eqtl(cohort, "association"),
    "cellregmap": lambda cohort: run_eqtl(cohort, model="cellregmap"),
    "groups": lambda cohort: run_eqtl(cohort, "association", by="cell_type", permutations=100),
    "trans": lambda cohort: run_eqtl(cohort, "association", trans=True, max_p=0.01),
    "disease": lambda cohort: run_eqtl(cohort, context="disease"),
    "nb": lambda cohort: run_eqtl(cohort, likelihood="nb"),
    "variance": run_variance,
    "haplotype association": lambda _: run_haplotypes("association"),
    "haplotype interaction": lambda _: run_haplotypes("interaction"),
}


@pytest.mark.parametrize("name", SCREENS)
@pytest.mark.slow
def test_the_accelerator_branches_are_portable(cohort, monkeypatch, name):
    expected = SCREENS[name](cohort)
    compilations = []
    start_compilation = compilation._start_compilation.__wrapped__
    executables = {}

    def record_compilation(*arguments):
        if arguments not in executables:
            compilations.append(arguments[:3])
            executables[arguments] = start_compilation(*arguments)
        return executables[arguments]

    monkeypatch.setattr(compilation, "_start_compilation", record_compilation)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    pd.testing.assert_frame_equal(SCREENS[name](cohort), expected, rtol=1e-6, atol=1e-9)

    assert compilations
    with jax.enable_x64(True):
        for function, tree, types in compilations:
            shapes = tree.unflatten(
                jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types
            )
            assert not re.search(UNPORTABLE, export_program(function, *shapes))


@pytest.mark.slow
def test_the_kernels_of_a_large_cohort_fit_a_small_gpu(monkeypatch):
    cohort = jaxgen.eqtl.simulate(donors=1000, cells=12, genes=24, contexts=10, variants=1000)
    byte_counts = []

    def record_memory(kernel, *arguments):
        executable = compilation.compile_function(kernel, *arguments)
        if not compilation.is_precompiling():
            byte_counts.append(executable.memory_analysis().temp_size_in_bytes)
        return executable(*arguments)

    monkeypatch.setattr(kernels, "launch_kernel", record_memory)
    monkeypatch.setattr(config, "get_device_profile", lambda: DeviceProfile("gpu", "GPU", 8, 1))
    run_eqtl(cohort)
    assert 1e8 < max(byte_counts) < 1e9


def test_an_eqtl_task_crosses_to_the_device_once(cohort, monkeypatch):
    """Six kernels run for each task, and none of them is given an array that is still on the host."""
    launches = Counter()
    launch_kernel = kernels.launch_kernel

    def launch_without_transfers(kernel, *arguments):
        if not compilation.is_precompiling():
            launches[kernel.__name__] += 1
            assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arguments))
        return launch_kernel(kernel, *arguments)

    monkeypatch.setattr(kernels, "launch_kernel", launch_without_transfers)
    assert np.isfinite(run_eqtl(cohort).pval_nominal).mean() > 0.9
    assert [*launches.values()] == [FOLD_COUNT] * 6


def test_an_allelic_task_crosses_to_the_device_once(monkeypatch):
    """Two null fits, two scores and three tails run, and only scalars come from the host between them."""
    launches = []

    def launch_without_transfers(kernel, *arguments):
        if not compilation.is_precompiling():
            launches.append(kernel)
            assert all(
                isinstance(leaf, jax.Array) or np.isscalar(leaf) for leaf in jax.tree.leaves(arguments)
            )
        return compilation.launch_kernel(kernel, *arguments)

    monkeypatch.setattr(ragged, "launch_kernel", launch_without_transfers)
    assert np.isfinite(run_allelic(None).p_joint).all()
    assert len(launches) == 7


def test_tasks_grow_with_the_device_and_a_merge_keeps_their_plan(monkeypatch, tmp_path):
    adata = jaxgen.allelic.simulate(cells=200, features=30, dims=2)
    screen = partial(jaxgen.allelic.screen, adata, "X_state", tests="het", quiet=True)
    monkeypatch.setattr(column_chunks, "TASK_ENTRIES", adata.X.nnz // 6)
    with monkeypatch.context() as patch:
        patch.setattr(config, "get_device_profile", lambda: DeviceProfile("gpu", "GPU", 80, 1))
        with jaxgen.engine.shard(1, 1):
            screen(out=tmp_path / "gpu")
    with jaxgen.engine.shard(1, 1):
        screen(out=tmp_path / "cpu")
    gpu_tasks, cpu_tasks = (len([*(tmp_path / name).rglob("*.npz")]) for name in ("gpu", "cpu"))
    assert 1 < gpu_tasks < cpu_tasks
    with jaxgen.engine.merging([tmp_path / "gpu"]):
        merged = screen()
    pd.testing.assert_frame_equal(merged, screen())


def test_minibatches_gathered_on_the_device_equal_those_of_the_host(monkeypatch):
    counts = sparse.random_array((50, 40), density=0.05, format="csr", dtype=np.float32, random_state=0)
    loader = jaxgen.nn.MinibatchLoader(counts, {"size": counts.sum(1)}, 8)
    indices = np.random.default_rng(0).integers(-1, 50, (20, 8))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    block = move_to_device(loader).load_block(indices)
    assert isinstance(block.values, jax.Array)
    jax.tree.map(np.testing.assert_array_equal, block, loader.load_block(indices))


@pytest.mark.parametrize(
    ("platform", "requested", "shape", "expected"),
    [
        ("cpu", None, (10**6, 2000), 128),
        ("gpu", None, (10**6, 2000), 1024),
        ("gpu", None, (10**6, 100_000), 256),
        ("gpu", None, (10_000, 2000), 128),
        ("gpu", 64, (10**6, 2000), 64),
        ("gpu", None, (50, 2000), 50),
    ],
)
def test_the_batch_size_suits_the_device(monkeypatch, platform, requested, shape, expected):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    assert choose_batch_size(requested, *shape) == expected


@pytest.mark.slow
def test_training_steps_are_portable():
    adata = jaxgen.livi.simulate(cells=200, donors=10, genes=60).adata
    network = jaxgen.livi.fit(adata, "donor", latent=3, hidden=[8], epochs=1, refit=False, quiet=True).network
    labels = {"size": np.ones(200, np.float32), "batch": np.zeros((200, 0)), "donor": np.zeros(200, int)}
    cells = jaxgen.nn.MinibatchLoader(adata.X, labels, 16).load_minibatch(range(16))
    key = jax.random.key(0)
    trainer = jaxgen.nn.Trainer(network, cells, jaxgen.nn.Schedule(10, 0.01, 0.5), 200, key)
    step = export_program(trainer.take_step, key, trainer.init_state(), cells)
    refit = export_program(lambda cells: jaxgen.livi.fit_laplace(network, cells, 0.0, np.eye(3)), cells)
    assert not re.search(UNPORTABLE, step + refit)
    assert all("HIGHEST" in line for line in refit.splitlines() if "dot_general" in line and "loc(#" in line)


def test_each_local_worker_gets_one_gpu():
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    assignments = []
    with (
        Client(n_workers=3, set_as_default=False, **options) as client,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(jax.config, "update", lambda *setting: assignments.append(setting))
        clusters.assign_gpus(client, 2)
    assert sorted(assignments) == [("jax_cuda_visible_devices", index) for index in "001"]
