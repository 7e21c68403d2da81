"""Starting a local Dask cluster, and connecting to a user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import jax

from jaxgen.errors import InputError
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.validation import require_integer, require_ranges

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

MAX_WORKERS = 256
# XLA distributes a task's larger operations over any further cores.
_MAX_THREADS = 8


class Cluster(NamedTuple):
    """A Dask `client`, and the `timeout` in seconds for which to wait while it has no worker."""

    client: "Client"
    timeout: float

    def wait_for_worker(self) -> None:
        """Return once the cluster has a worker, or raise InputError after `timeout`."""
        if self.client.nthreads():
            return
        logger.info(f"The Dask cluster has no worker. Waiting up to {self.timeout:,g} seconds for one.")
        try:
            self.client.wait_for_workers(1, self.timeout)
        except TimeoutError:
            raise InputError(
                f"the Dask cluster had no worker for {self.timeout:,g} seconds. Check its job queue and the "
                "workers' walltime. A run with `out` resumes if you repeat its call."
            ) from None


def count_threads(process_count: int, memory: MemoryConfig) -> int:
    """Return the threads for each of `process_count` processes, given the CPU affinity, the quota and `memory`."""
    import joblib

    return max(1, min(joblib.cpu_count() // process_count, _MAX_THREADS, memory.max_concurrent_tasks))


def connect_client(address: "str | LocalCluster") -> "Client":
    """Return a client of the scheduler at `address`."""
    from distributed import Client, Security

    try:
        is_tls = isinstance(address, str) and address.startswith("tls://")
        if not is_tls or Security().get_connection_args("client")["ssl_context"] is not None:
            return Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at this address ({error}).", address) from None
    raise InputError(
        "a tls:// scheduler needs certificates. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, "
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY to their files.",
        address,
    )


@contextmanager
def start_local_cluster(worker_count: int, memory: MemoryConfig) -> Iterator["LocalCluster"]:
    """Yield a cluster of `worker_count` processes on the loopback address, each with the budget `memory`."""
    import dask
    from distributed import LocalCluster

    require_integer(1, workers=worker_count)
    require_ranges(workers=(worker_count, 1, MAX_WORKERS))
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # or the first worker would take most of a GPU
    for name in "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs":
        if jax.config.values[name] is not None:
            environment[name.upper()] = str(jax.config.values[name])
    # Dask's setting makes glibc release every large buffer, and the page faults of reallocation halve the speed.
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}),
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=count_threads(worker_count, memory),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            security=True,  # without TLS keys, any user of this machine could run code on the workers
            memory_limit=None,
            silence_logs="ERROR",
            env=environment,
        ) as local_cluster,
    ):
        yield local_cluster


def assign_gpus(client: "Client", gpu_count: int) -> None:
    """Give the workers of a local cluster one of `gpu_count` GPUs each, in turn, and again when one restarts."""
    from distributed import Worker, WorkerPlugin

    class GPUAssignment(WorkerPlugin):
        def setup(self, worker: Worker) -> None:
            # A local cluster names its workers from 0. JAX reads this setting at a worker's first task.
            jax.config.update("jax_cuda_visible_devices", str(int(str(worker.name)) % gpu_count))

    client.register_plugin(GPUAssignment())
