"""The arguments, results and checkpoints of `custom.screen`."""

import jax
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import jaxgen
from jaxgen import custom, engine
from jaxgen.custom.fingerprint import _hash_program

TINY_BUDGET = 2e-4
COUNTS = np.random.default_rng(0).poisson(2, (50, 20)).astype(np.float32)
WEIGHTS = np.arange(20.0)


@pytest.fixture
def adata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    obs = pd.DataFrame(index=[f"cell{i}" for i in range(50)])
    return AnnData(sparse.csr_matrix(COUNTS), obs, pd.DataFrame(index=[f"gene{i}" for i in range(20)]))


def compute_products(y, vector, matrix):
    return {"first": y @ vector, "second": y @ matrix[:, 0]}


def scale_total(y, *, weight):
    return {"total": weight * y.sum()}


def draw_noise(y, *, weight, power, key):
    return {"total": weight * (y**power).sum(), "noise": jax.random.normal(key)}


def screen_noise(adata, weight=WEIGHTS, power=2, seed=7, **options):
    return custom.screen(
        draw_noise, adata, per_feature={"weight": weight}, static={"power": power}, seed=seed, **options
    )


def write_shards(run_screen):
    for number in 1, 2:
        with engine.memory(TINY_BUDGET), engine.shard(number, 2):
            run_screen(out=str(number))


def test_a_vector_becomes_numbered_columns(adata):
    table = custom.screen(lambda y: {"ends": y[::49]}, adata)
    np.testing.assert_array_equal(table[["ends1", "ends2"]].T, COUNTS[::49])


def test_shared_tables_are_matched_by_cell_id(adata):
    weights = pd.Series(np.arange(50.0), adata.obs_names)
    table = custom.screen(compute_products, adata, weights[::-1], weights.to_frame()[::-1])
    np.testing.assert_allclose(table[["first", "second"]].T, [weights.to_numpy() @ COUNTS] * 2)


def test_a_shared_table_must_have_every_cell(adata):
    weights = pd.Series(np.arange(50.0), adata.obs_names)
    with pytest.raises(jaxgen.InputError, match="no row for 1 cells"):
        custom.screen(compute_products, adata, weights[1:], weights.to_frame())


def test_per_feature_pytrees_are_matched_by_name(adata):
    weights = pd.Series([*WEIGHTS, 99], [*adata.var_names, "other"])[::-1]
    tree = {"series": weights, "frame": weights.to_frame().assign(flag=True), "array": WEIGHTS}
    table = custom.screen(lambda y, rows: rows, adata, per_feature={"rows": tree})
    np.testing.assert_array_equal(table[["series", "frame1", "array"]].T, [WEIGHTS] * 3)


def test_static_arguments_are_not_traced(adata):
    def reduce_head(y, method, sizes):
        return {"value": getattr(y[: sizes[0]], method)()}

    table = custom.screen(reduce_head, adata, static={"method": "max", "sizes": [3]})
    np.testing.assert_array_equal(table.value, COUNTS[:3].max(0))


@pytest.mark.parametrize("gigabytes", [8, TINY_BUDGET])
def test_a_key_depends_only_on_seed_with_feature_index(adata, gigabytes, x64):
    with engine.memory(gigabytes):
        table = screen_noise(adata)
    expected = [jax.random.normal(jax.random.fold_in(jax.random.key(7), i)) for i in range(20)]
    np.testing.assert_allclose(table.noise, expected, rtol=1e-12)


def test_merged_shards_equal_one_run(adata):
    write_shards(lambda out: screen_noise(adata, out=out))
    with engine.memory(TINY_BUDGET), engine.merging(["1", "2"]):
        merged = screen_noise(adata)
    np.testing.assert_array_equal(merged.total, WEIGHTS * (COUNTS**2).sum(0))
    pd.testing.assert_frame_equal(merged, screen_noise(adata), check_exact=True)


@pytest.mark.slow
def test_workers_equal_one_process(adata):
    with engine.memory(TINY_BUDGET), engine.cluster(1):
        table = custom.screen(lambda y, key: {"noise": jax.random.normal(key)}, adata, seed=7)
    np.testing.assert_allclose(table.noise, screen_noise(adata).noise, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "name"),
    [({"weight": WEIGHTS + 1}, "per_feature"), ({"power": 3}, "static"), ({"seed": 8}, "seed")],
)
def test_a_merge_refuses_a_changed_argument(adata, change, name):
    write_shards(lambda out: screen_noise(adata, out=out))
    with (
        engine.memory(TINY_BUDGET),
        engine.merging(["1", "2"]),
        pytest.raises(jaxgen.InputError, match=f"another .*'{name}'"),
    ):
        screen_noise(adata, **change)


def test_a_merge_refuses_a_changed_function(adata):
    def screen_powers(power, out=None):
        return custom.screen(lambda y: {"total": (y**power).sum()}, adata, out=out)

    write_shards(lambda out: screen_powers(2, out))
    with (
        engine.memory(TINY_BUDGET),
        engine.merging(["1", "2"]),
        pytest.raises(jaxgen.InputError, match="another 'function'"),
    ):
        screen_powers(3)


def test_the_program_digest_depends_only_on_data_flow():
    def hash_difference(order, minuend, subtrahend):
        def compute_difference(x):
            terms = {name: getattr(jax.lax, name)(x) for name in order}
            return terms[minuend] - terms[subtrahend]

        return _hash_program(jax.jit(compute_difference).lower(1.0).as_text())

    expected = hash_difference(["sin", "cos"], "sin", "cos")
    assert hash_difference(["cos", "sin"], "sin", "cos") == expected
    assert hash_difference(["sin", "cos"], "cos", "sin") != expected


def test_counts_are_read_from_a_path(adata):
    jaxgen.io.write_counts(adata, "counts.h5ad")
    weights = pd.Series(WEIGHTS, adata.var_names)[::-1]
    table = custom.screen(scale_total, "counts.h5ad", per_feature={"weight": weights}, out="run")
    np.testing.assert_array_equal(table.total, WEIGHTS * COUNTS.sum(0))
    assert [*table.attrs["run"]["inputs"]] == ["counts.h5ad"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_feature": {"weight": WEIGHTS[1:]}}, r"'weight' has the shape \(19,\)"),
        ({"per_feature": {"weight": pd.Series({"gene0": 1.0})}}, "no row for 19 features"),
        ({"per_feature": {"weight": pd.Series(1.0, ["gene0"] * 20)}}, "feature names repeat"),
        ({"per_feature": {"weight": WEIGHTS.astype(str)}}, "must be numeric"),
        ({"per_feature": WEIGHTS}, "`per_feature` must be a dict"),
        ({"per_feature": {"weight": WEIGHTS}, "static": {"weight": 1}}, "both have the name 'weight'"),
        ({"static": {"key": 1}, "seed": 0}, "cannot use that name"),
        ({"seed": -1}, "`seed` must be an integer"),
        ({"layers": []}, "`layers` is empty"),
    ],
)
def test_invalid_arguments_are_refused(adata, options, message):
    with pytest.raises(jaxgen.InputError, match=message):
        custom.screen(scale_total, adata, **options)


def test_an_unnamed_result_is_refused(adata):
    with pytest.raises(jaxgen.InputError, match="a dict"):
        custom.screen(lambda y: y.sum(), adata)


@pytest.mark.parametrize("name", ["b1", "p", "feature"])
def test_colliding_column_names_are_refused(adata, name):
    with pytest.raises(jaxgen.InputError, match=f"several columns named '{name}'"):
        custom.screen(lambda y: {"b": y[:2], "log_p": y[0], name: y[1]}, adata)
