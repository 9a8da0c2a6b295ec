"""Choosing a path, staying on it, and agreeing with transformers, on tiny random models."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from encode.plain import Plain, is_cached, write_noise
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny import tiny_encoder

import unspur
from unspur import InputError
from unspur.data.scale import PixelScale
from unspur.encode import encoder as choosing
from unspur.encode import hardware, int8
from unspur.encode.calibration import agreement, sample
from unspur.encode.encoder import Encoder
from unspur.encode.pixels import TILES
from unspur.progress import listen

x86 = pytest.mark.skipif(not hardware.is_x86(), reason="8 bits are for x86")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    return {family: tiny_encoder(root / family, family=family) for family in ("clip", "siglip")}


@pytest.fixture
def as_if_wide(monkeypatch):
    """On a CPU, whatever this machine has."""
    monkeypatch.setattr(hardware, "has_gpu", lambda: False)
    monkeypatch.setattr(choosing, "_LEAST_WIDTH", 32)


def on(numeric, folder):
    return Encoder(replace(Encoder.choose(folder, exact=True).spec, numeric=numeric))


def pictures(encoder):
    return [Image.fromarray(pixels) for pixels in sample(encoder.preprocessing)]


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_full_precision_is_what_transformers_gives(tiny, family):
    encoder, phrases = Encoder.choose(tiny[family], exact=True), ["a ruler", "sky"]
    pixels = (sample(encoder.preprocessing) / 255 - [0.5, 0.45, 0.4]) / [0.3, 0.25, 0.3]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny[family])
    ids = tokenizer(phrases, padding="max_length", max_length=64, return_tensors="pt").input_ids
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained(tiny[family])
        theirs = model(input_ids=ids, pixel_values=torch.tensor(pixels).float().movedim(-1, 1))
    assert_allclose(encoder.pictures(pictures(encoder)), theirs.image_embeds, atol=1e-5)
    assert_allclose(encoder.texts(phrases), theirs.text_embeds, atol=1e-5)


@x86
@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_other_encoders_are_converted_and_agree(tiny, family, as_if_wide):
    fast, exact = Encoder.choose(tiny[family]), Encoder.choose(tiny[family], exact=True)
    assert (fast.spec.numeric, exact.spec.numeric) == ("int8", "fp32")
    shown = [picture.rotate(90) for picture in pictures(exact)]
    assert 0.99 < agreement(fast.pictures(shown), exact.pictures(shown)) < 1
    assert np.vecdot(fast.patches(shown), exact.patches(shown)).min() > 0.99
    assert_array_equal(fast.pictures(shown[3:4]), fast.pictures(shown)[3:4])


@pytest.mark.parametrize("numeric", ["fp32", pytest.param("int8", marks=x86)])
@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_patch_features_are_the_middle_layer_however_they_are_asked_for(
    tiny, tmp_path, cache, family, numeric
):
    encoder = on(numeric, tiny[family])
    files, _ = write_noise(tmp_path / "images", 6)
    shown = [Image.open(file).convert("RGB") for file in files]
    module, preprocess = encoder.image_module()
    pixels = torch.stack([*map(preprocess, shown)])
    layers = module.model.vision_model(pixels, output_hidden_states=True).hidden_states
    expected = layers[1][:, -16:].reshape(6, 4, 4, 32).numpy()

    plain = encoder.images(files[:2])
    assert plain.patch_features is None and not list(cache.glob("middle*.sqlite"))
    both = encoder.images(files[:4], patches=True)  # two rows lack only their patches
    alone = encoder.patch_features([*files, tmp_path / "absent.png"])
    assert_array_equal(both.vectors[:2], plain.vectors)
    assert_array_equal(both.patch_features, alone[:4])
    assert not alone[6].any() and not is_cached(encoder, files[4:]).any()
    vectors, together = encoder.pictures_with_patch_features(shown)
    assert_array_equal(vectors, encoder.pictures(shown))
    for found in (alone[:6], together, encoder.picture_patch_features(shown)):
        assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
    assert encoder.patch_features([]).shape == (0, 4, 4, 32)


@x86
def test_a_side_that_patches_do_not_fill_and_bfloat16_weights_are_converted(tmp_path, as_if_wide):
    folder = tiny_encoder(tmp_path / "odd", family="siglip", side=38)
    weights = {name: w.bfloat16() for name, w in load_file(folder / "model.safetensors").items()}
    save_file(weights, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")
    fast, exact = Encoder.choose(folder), Encoder.choose(folder, exact=True)
    assert fast.spec.numeric == "int8"
    assert agreement(fast.pictures(pictures(exact)), exact.pictures(pictures(exact))) > 0.99


@x86
def test_a_conversion_is_reused_unless_it_is_damaged(tiny, as_if_wide, cache, monkeypatch):
    first = Encoder.choose(tiny["clip"])
    expected = first.pictures(pictures(first))
    [blob] = cache.glob("*.blob")
    blob.write_bytes(blob.read_bytes()[:-999] + bytes(999))
    assert_array_equal(Encoder(first.spec).pictures(pictures(first)), expected)
    monkeypatch.setattr(choosing, "calibration", lambda *_: pytest.fail("converted again"))
    assert_array_equal(Encoder.choose(tiny["clip"]).pictures(pictures(first)), expected)


@x86
def test_a_conversion_that_strays_is_not_chosen_and_stops_a_moved_run(
    tiny, as_if_wide, monkeypatch
):
    made = Encoder.choose(tiny["clip"])
    shown = pictures(made)
    # Another machine, whose 8-bit products are wrong.
    monkeypatch.setattr(hardware, "cpu_flags", lambda: frozenset({"avx2"}))
    right = int8.Int8Tower.vectors
    monkeypatch.setattr(int8.Int8Tower, "vectors", lambda self, pixels: right(self, pixels // 2))
    assert Encoder.choose(tiny["clip"]).spec.numeric == "fp32"
    with pytest.raises(InputError, match="int8 encoder strays"):
        Encoder(made.spec).pictures(shown)


@pytest.mark.parametrize(
    ("gpu", "intel", "bf16", "expected"),
    [(True, True, True, "fp16"), (False, False, True, "bf16"), (False, False, False, "fp32")],
)
def test_the_hardware_decides_the_path(tiny, as_if_wide, monkeypatch, gpu, intel, bf16, expected):
    """The GPU is only claimed: its half-precision arithmetic runs on the CPU."""
    monkeypatch.setattr("unspur.encode.hardware.device", lambda: torch.device("cpu"))
    for name, answer in {"has_gpu": gpu, "is_x86": intel, "has_bf16": bf16}.items():
        monkeypatch.setattr(hardware, name, lambda answer=answer: answer)
    assert Encoder.choose(tiny["clip"]).spec.numeric == expected
    assert Encoder.choose(tiny["clip"], exact=True).spec.numeric == "fp32"


@pytest.mark.parametrize("numeric", ["fp16", "bf16"])
def test_a_run_from_other_hardware_does_not_emulate_it(tiny, tmp_path, monkeypatch, numeric):
    for name in ("has_gpu", "has_bf16"):
        monkeypatch.setattr(hardware, name, lambda: False)
    files, _ = write_noise(tmp_path / "images", 6)
    moved = on(numeric, tiny["clip"]).images(files).vectors
    monkeypatch.setenv("UNSPUR_CACHE", str(tmp_path / "another"))
    assert_array_equal(moved, on("fp32", tiny["clip"]).images(files).vectors)


@pytest.mark.parametrize(
    ("vision", "weights"),
    [
        ({"layers": 2, "width": 64, "patch_size": 40}, "open_clip_model.safetensors"),
        (
            {"timm_model_name": "test_vit", "timm_pool": "", "timm_proj": "linear"},
            "open_clip_pytorch_model.bin",
        ),
        (
            {"timm_model_name": "test_vit3", "timm_pool": "map", "timm_proj": "linear"},
            "open_clip_model.safetensors",
        ),
    ],
    ids=["its own transformer", "timm's", "timm's with attention pooling"],
)
def test_an_encoder_in_open_clips_format_gives_what_open_clip_gives(tmp_path, vision, weights):
    open_clip = pytest.importorskip("open_clip")
    text = {"layers": 1, "width": 16, "heads": 2}
    config = {"embed_dim": 24, "vision_cfg": vision | {"image_size": 160}, "text_cfg": text}
    model = open_clip.CLIP(**config).eval().requires_grad_(False)
    (save_file if weights.endswith("tensors") else torch.save)(
        model.state_dict(), tmp_path / weights
    )
    saved = {"model_cfg": config, "preprocess_cfg": {"mean": [0.4] * 3, "std": [0.2] * 3}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(saved))

    encoder, phrases = Encoder.choose(tmp_path, exact=True), ["A ruler", "sky"]
    shown = pictures(encoder)[:2]
    transform = open_clip.image_transform(160, False, mean=(0.4,) * 3, std=(0.2,) * 3)
    theirs = model.encode_image(torch.stack([*map(transform, shown)]), normalize=True)
    assert_allclose(encoder.pictures(shown), theirs, atol=1e-5)
    theirs = model.encode_text(open_clip.tokenize(phrases), normalize=True)
    assert_allclose(encoder.texts(phrases), theirs, atol=1e-5)
    grid = (4, 4) if "layers" in vision else (10, 10)
    assert encoder.patches(shown).shape == (2, *grid, 24)
    assert encoder.picture_patch_features(shown).shape[:3] == (2, *grid)
    assert agreement(Encoder.choose(tmp_path).pictures(shown), encoder.pictures(shown)) > 0.9


def test_an_unknown_path_is_refused(tiny):
    with pytest.raises(InputError, match="cannot encode as"):
        on("int4", tiny["clip"])


def test_overflow_is_refused_and_never_cached(tiny, tmp_path):
    folder = shutil.copytree(tiny["clip"], tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["visual_projection.weight"] = weights["visual_projection.weight"] * np.inf
    save_file(weights, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    files, _ = write_noise(tmp_path / "images", 2)
    with pytest.raises(InputError, match="overflows"):
        Encoder.choose(folder).images(files)
    assert not is_cached(Encoder.choose(folder), files).any()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, "has no config.json and model.safetensors"),
        ("model.safetensors", "cut", "Cannot load the encoder"),
        ("config.json", "{", "Cannot load the encoder"),
        ("config.json", json.dumps({"model_type": "no such"}), "Cannot load the encoder"),
        ("preprocessor_config.json", None, "no usable image processor"),
        ("tokenizer*", None, "no usable tokenizer"),
    ],
)
def test_a_broken_encoder_says_what_to_do(tiny, tmp_path, name, content, message):
    folder = shutil.copytree(tiny["clip"], tmp_path / "model")
    for file in folder.glob(name):
        file.write_text(content) if content else file.unlink()
    with pytest.raises(InputError, match=message):
        encoder = Encoder.choose(folder)
        encoder.pictures([Image.new("RGB", (9, 9))])
        encoder.texts(["sky"])


def test_a_changed_encoder_shares_nothing_with_the_old_one(model, tmp_path):
    files, _ = write_noise(tmp_path / "images", 4)
    old = Plain.choose(model)
    old.images(files[:2])
    (model / "model.safetensors").write_text("trained further")
    assert not is_cached(Plain.choose(model), files).any()
    with pytest.raises(InputError, match="has changed since this run was made"):
        Plain(old.spec).images(files)


def test_bad_files_are_listed_and_rows_stay_aligned(model, tmp_path):
    files, expected = write_noise(tmp_path / "images", 20)
    files[1].write_text("not a picture")
    files[17].unlink()
    expected[[1, 17]] = 0
    encoded = Plain.choose(model).images(files)
    assert_array_equal(encoded.vectors, expected)
    assert np.flatnonzero(~encoded.ok).tolist() == [1, 17]
    assert encoded.failures.keys() == {str(files[1]), str(files[17])}


def test_a_deep_image_follows_the_scale_and_an_ordinary_one_stays_cached(model, tmp_path):
    files, _ = write_noise(tmp_path / "images", 1)
    Image.fromarray(np.full((8, 8), 1000, np.uint16)).save(deep := tmp_path / "deep.png")
    encoder = Plain.choose(model)
    for white, sign in [(1100, 1), (5000, -1)]:
        encoder.scale = PixelScale.from_range([0, white])
        assert np.sign(encoder.images([*files, deep]).vectors[1, 0]) == sign
    assert encoder.encoded == 3


def test_tiles_see_a_corner_and_leave_the_whole_alone(model, tmp_path):
    picture = Image.new("RGB", (200, 100))
    picture.paste("white", (190, 90, 200, 100))
    picture.save(file := tmp_path / "corner.png")
    encoder = Plain.choose(model)
    whole, tiled = encoder.images([file]), encoder.images([file], tiles=True)
    assert encoder.encoded == 1 + len(TILES)
    assert_array_equal(tiled.vectors, whole.vectors)
    assert whole.vectors[0].argmax() >= 189  # the last pixel: nothing was cropped away
    assert np.flatnonzero(np.ptp(tiled.tiles[0], axis=1)).tolist() == [len(TILES) - 1]


def test_cancelling_keeps_what_was_reported_done(model, tmp_path):
    files, _ = write_noise(tmp_path / "images", 600)
    reported = []

    def cancel(what, done, total):
        reported.append(done)
        if done:
            raise KeyboardInterrupt

    with listen(cancel), pytest.raises(KeyboardInterrupt):
        Plain.choose(model).images(files)
    assert is_cached(Plain.choose(model), files).sum() == reported[-1] < 600


@pytest.mark.parametrize("numeric", ["fp32", pytest.param("int8", marks=x86)])
def test_threads_share_one_encoder_from_its_first_use(tiny, tmp_path, monkeypatch, numeric):
    """As the review page does: a fix, a search and an overlay at once."""
    files, _ = write_noise(tmp_path / "images", 20)
    shown = [Image.open(file).convert("RGB") for file in files[:3]]

    def calls(encoder):
        return 3 * [
            lambda: encoder.images(files).vectors,
            lambda: encoder.patches(shown),
            lambda: encoder.pictures(shown),
            lambda: encoder.texts(["sky", "a wooden ruler"]),
        ]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda call: call(), calls(on(numeric, tiny["clip"]))))
    monkeypatch.setenv("UNSPUR_CACHE", str(tmp_path / "alone"))
    for result, call in zip(together, calls(on(numeric, tiny["clip"])), strict=True):
        assert_allclose(result, call(), atol=1e-3)


@x86
def test_ctrl_c_is_no_crash_after_encoders_were_freed_oldest_first(tiny):
    script = """
import gc, signal, sys
from dataclasses import replace
from PIL import Image
from unspur.encode.encoder import Encoder
spec = replace(Encoder.choose(sys.argv[1], exact=True).spec, numeric="int8")
encoders = [Encoder(spec), Encoder(spec)]
assert all(len(one.pictures([Image.new("RGB", (8, 8))])) for one in encoders)
while encoders:
    del encoders[0]
    gc.collect()
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("interrupted")
"""
    done = subprocess.run([sys.executable, "-c", script, tiny["clip"]], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"interrupted\n"), done.stderr


def test_embed_fills_the_cache_for_every_split(tiny, tmp_path):
    for split in ("train", "test"):
        (tmp_path / "data" / split).mkdir(parents=True)
        files, _ = write_noise(tmp_path / "data" / split / "cat", 2, seed=len(split))
    files[0].write_bytes(b"")
    table = unspur.embed(tmp_path / "data", encoder=tiny["clip"])
    assert sorted(table.problem) == ["", "", "", "the file is empty"]
    assert is_cached(Encoder.choose(tiny["clip"]), list(tmp_path.rglob("*.bmp"))).sum() == 3
