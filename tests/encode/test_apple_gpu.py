"""Apple's GPU, played by mocks: what is sent to it is recorded, and computed on the CPU."""

import platform
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from tiny import tiny_encoder

from unspur import InputError
from unspur.encode import encoder as choosing
from unspur.encode import hardware, towers
from unspur.encode.calibration import agreement, sample
from unspur.encode.encoder import Encoder
from unspur.encode.towers import ImageModule

MPS = torch.device("mps")


@pytest.fixture
def sent(monkeypatch):
    """A Mac. Returns the types of the modules and tensors that were sent to its GPU."""
    sent = []
    move = torch.nn.Module.to

    def to(module, device, *more):
        if device == MPS:
            sent.append(type(module))
        return move(module, "cpu", *more)

    def tensor(values, device=None, **options):
        if device == MPS:
            sent.append(values.dtype)
        return torch.tensor(values, **options)

    monkeypatch.setattr(torch.nn.Module, "to", to)
    monkeypatch.setattr(towers, "torch", SimpleNamespace(**vars(torch) | {"tensor": tensor}))
    monkeypatch.setattr(hardware, "has_apple_gpu", lambda: True)
    for name in ("has_gpu", "is_x86", "has_bf16"):
        monkeypatch.setattr(hardware, name, lambda: False)
    monkeypatch.setattr(choosing, "_LEAST_WIDTH", 32)
    return sent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("clip"))


def pictures(encoder):
    return [Image.fromarray(pixels).rotate(90) for pixels in sample(encoder.preprocessing)]


def on_the_gpu(monkeypatch, action):
    """Call ``action`` in each pass of an image tower in half precision."""
    forward = ImageModule.forward

    def watched(module, pixels):
        if pixels.dtype == torch.float16:
            action()
        return forward(module, pixels)

    monkeypatch.setattr(ImageModule, "forward", watched)


@pytest.mark.parametrize(
    ("system", "available", "computes", "expected"),
    [
        ("Darwin", True, True, True),
        ("Darwin", True, False, False),
        ("Darwin", False, True, False),
        ("Linux", True, True, False),
    ],
)
def test_it_is_used_on_a_mac_where_it_computes(monkeypatch, system, available, computes, expected):
    def ones(*shape, device):
        assert device == "mps"
        if not computes:
            raise RuntimeError("MPS backend out of memory")  # as in a virtual machine
        return torch.zeros(shape)

    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: available)
    monkeypatch.setattr(torch, "ones", ones)
    assert hardware.has_apple_gpu.__wrapped__() == expected


def test_the_encoders_images_go_to_it_and_nothing_else_does(sent, folder):
    exact = Encoder.choose(folder, exact=True)
    expected = exact.pictures(pictures(exact))
    exact.texts(["sky"])
    assert sent == [] and hardware.device().type == "cpu"

    fast = Encoder.choose(folder)
    assert fast.spec.numeric == "fp16"
    assert agreement(fast.pictures(pictures(fast)), expected) > 0.99
    assert sent == [ImageModule, "uint8", "uint8"]


def test_only_one_thread_uses_it_at_a_time(sent, folder, monkeypatch):
    encoders = [Encoder.choose(folder), Encoder.choose(folder)]
    events = []

    def work():
        events.append("start")
        time.sleep(0.05)
        events.append("end")

    on_the_gpu(monkeypatch, work)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda encoder: encoder.pictures(pictures(encoder)), encoders * 2))
    assert events == ["start", "end"] * 4


def test_an_encoder_with_an_operation_that_it_lacks_runs_on_the_cpu(sent, folder, monkeypatch):
    def lacking():
        raise NotImplementedError("The operator is not currently implemented for the MPS device.")

    on_the_gpu(monkeypatch, lacking)
    assert Encoder.choose(folder).spec.numeric == "fp32"


def test_a_lack_of_memory_says_how_to_use_the_cpu(sent, folder, monkeypatch):
    def full():
        raise RuntimeError("MPS backend out of memory (MPS allocated: 6.1 GB)")

    encoder = Encoder.choose(folder)
    on_the_gpu(monkeypatch, full)
    with pytest.raises(InputError, match="--exact to work on the CPU"):
        encoder.pictures(pictures(encoder))
