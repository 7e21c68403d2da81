import joblib
import pytest
from distributed import Client

from jaxgen import InputError, engine
from jaxgen.engine.executors import create_executor
from tests.engine.scans import RangeScan, run_in_memory


def test_a_cluster_without_workers_times_out(capsys):
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with (
        Client(n_workers=0, set_as_default=False, **options) as client,
        engine.cluster(client, timeout=0.2),
        pytest.raises(InputError, match=r"no worker for 0\.2 seconds"),
    ):
        run_in_memory(RangeScan(lambda task: {}))
    assert "Waiting up to 0.2 seconds" in capsys.readouterr().err


def test_a_tls_address_without_certificates_is_refused_before_connecting():
    with pytest.raises(InputError, match="TLS__CA_FILE"), engine.cluster("tls://127.0.0.1"):
        pass


def test_threads_follow_the_cpu_quota(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    with create_executor(abs, engine.get_config()) as executor:
        assert executor.get_capacity() == 3
