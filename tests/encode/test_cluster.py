"""Real Ray clusters, on loopback alone and with usage reports off."""

import ipaddress
import secrets
import socket
import tempfile

import numpy as np
import pytest
import tiny_models
from encode.plain import IMPORTS, Plain, is_cached, plain_model, write_noise
from numpy.testing import assert_allclose, assert_array_equal

from unspur import InputError
from unspur.encode import cluster
from unspur.encode.encoder import Encoder
from unspur.models.loading import load_model
from unspur.progress import listen

ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")  # comes with Ray


@pytest.fixture(scope="module", autouse=True)
def private():
    """Keep Ray's token and logs out of the home folder. Its sockets need a short path."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setattr(cluster, "FILES_PER_TASK", 4)
        yield


def check_ray(*, nodes):
    """Ray listens on loopback, talks to loopback, and runs nothing that reports usage."""
    this = psutil.Process()
    started = [p for p in this.children(recursive=True) if "RAY_TMPDIR" in environment(p)]
    pids = {process.pid for process in started}
    sockets = psutil.net_connections("inet")
    listening = [s.laddr for s in sockets if s.pid in {this.pid, *pids} and s.status == "LISTEN"]
    others = [end for s in sockets if s.pid in pids for end in (s.laddr, s.raddr) if end]
    assert len(listening) >= 2 + nodes
    for end in listening + others:
        address = ipaddress.ip_address(end.ip.removeprefix("::ffff:"))
        assert address.is_loopback, end
    raylets = [process for process in started if process.name() == "raylet"]
    assert len(raylets) == nodes
    assert {raylet.environ()["RAY_USAGE_STATS_ENABLED"] for raylet in raylets} == {"0"}
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in started)


def environment(process):
    try:
        return process.environ()
    except psutil.Error:  # it has just ended
        return {}


def test_ray_local_starts_a_cluster_and_stops_it(model, tmp_path):
    files, expected = write_noise(tmp_path / "images", 6)
    with listen(lambda what, done, total: done == total and check_ray(nodes=1)):
        assert_array_equal(Plain.choose(model).images(files, ray="local").vectors, expected)
    assert not ray.is_initialized()


def test_an_address_that_does_not_answer_is_refused_and_a_warm_cache_needs_none(model, tmp_path):
    files, expected = write_noise(tmp_path / "images", 2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InputError, match="No Ray cluster answers"):
            Plain.choose(model).images(files, ray=address)
        Plain.choose(model).images(files)
        assert_array_equal(Plain.choose(model).images(files, ray=address).vectors, expected)


class TestTwoNodes:
    @pytest.fixture(scope="class")
    @staticmethod
    def address(converted):
        from ray.cluster_utils import Cluster

        with pytest.MonkeyPatch.context() as patch, cluster.loopback_only():
            patch.setenv("UNSPUR_CACHE", str(converted))
            patch.setenv("PYTHONPATH", IMPORTS)
            nodes = Cluster()
            try:
                for _ in range(2):
                    nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1")
                yield nodes.address
            finally:
                nodes.shutdown()

    def test_the_real_encoder_gives_what_it_gives_locally(
        self, address, converted, tmp_path, monkeypatch
    ):
        files, _ = write_noise(tmp_path / "images", 10)
        files[5].write_text("not a picture")
        with monkeypatch.context() as patch:
            patch.setenv("UNSPUR_CACHE", str(converted))
            encoder = Encoder.choose()
            local = encoder.images(files)
        assert not is_cached(encoder, files).any()
        with listen(lambda what, done, total: done == total and check_ray(nodes=2)):
            remote = Encoder(encoder.spec).images(files, ray=address)
        assert_array_equal(remote.vectors, local.vectors)
        assert_array_equal(remote.measurements, local.measurements)
        assert remote.failures == local.failures != {}
        assert is_cached(encoder, files).sum() == 9

    @pytest.mark.parametrize("kind", [pytest.param("timm", marks=pytest.mark.slow), "onnx"])
    def test_the_users_model_gives_what_it_gives_locally(
        self, address, tmp_path, monkeypatch, kind
    ):
        files, _ = write_noise(tmp_path / "images", 6)
        files[5].write_text("not a picture")
        model = load_model(tiny_models.save(kind, tmp_path), classes=tiny_models.CLASSES)
        local = model.picture_logits([*map(model.open, files[:5])], fast=False)
        monkeypatch.setattr("unspur.models.runner.run_files", None)
        remote = model.logits(files, ray=address)
        assert_allclose(remote[:5], local, atol=1e-5)
        assert np.isnan(remote[5]).all()

    def test_a_worker_killed_midway_loses_nothing(self, address, tmp_path):
        model = plain_model(tmp_path / "model", log=tmp_path / "log", die_at=[4])
        files, expected = write_noise(tmp_path / "images", 32)
        encoder = Plain.choose(model)
        assert_array_equal(encoder.images(files, ray=address).vectors, expected)
        assert encoder.encoded == 0
        workers = (tmp_path / "log").read_text().split()
        assert len(workers) == 32 // 4 + 1 and workers[3] not in workers[4:]

    @pytest.mark.slow
    def test_retries_are_capped(self, address, tmp_path):
        model = plain_model(tmp_path / "model", log=tmp_path / "log", die_at=list(range(99)))
        files, _ = write_noise(tmp_path / "images", 4)
        with pytest.raises(InputError, match="Encoding on Ray stopped"):
            Plain.choose(model).images(files, ray=address)
        assert len((tmp_path / "log").read_text().split()) == 1 + cluster.RETRIES
