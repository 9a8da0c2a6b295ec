"""The cache never loses finished work and never gives a wrong vector."""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from encode.plain import Plain, is_cached, plain_model, write_noise
from numpy.testing import assert_array_equal

from unspur import InputError
from unspur import cache as caching
from unspur.cache import ArrayCache
from unspur.progress import listen


def start(model, files, out, **options):
    line = [sys.executable, "-B", "-m", "encode.plain", model, files[0].parent, out]
    return subprocess.Popen(line, stderr=subprocess.PIPE, text=True, **options)


def finish(model, files, expected):
    """Encode in this process, check the result, and say how many images that took."""
    encoder = Plain.choose(model)
    assert_array_equal(encoder.images(files).vectors, expected)
    return encoder.encoded


def test_arrays_come_back_as_they_were_and_only_in_their_namespace():
    arrays = {"é": np.float16([[1, 2]]), "\udcff": np.array(7), "": np.zeros((0, 3), bool)}
    ArrayCache("one").put(arrays.keys(), arrays.values())
    found = ArrayCache("one").get([*arrays, "missing"])
    assert found.keys() == arrays.keys()
    for key, array in arrays.items():
        assert_array_equal(found[key], array, strict=True)
    assert ArrayCache("one ").get(arrays) == {}


def test_only_what_is_missing_is_computed_once_a_key_and_in_batches():
    asked = []

    def lengths(keys):
        def compute(rows):
            asked.append([keys[row] for row in rows])
            return [np.array([len(keys[row])]) for row in rows]

        return caching.cached("lengths", keys, compute, batch_size=2)[:, 0].tolist()

    assert lengths(["a", "bb", "a", "ccc"]) == [1, 2, 1, 3]
    assert lengths(["dddd", "bb"]) == [4, 2]
    assert asked == [["a", "bb"], ["ccc"], ["dddd"]]


def test_each_name_is_missing_by_itself_and_failures_are_not_stored():
    ArrayCache("old").put(["a"], [np.array(1)])
    asked = []

    def compute(missing):
        asked.extend((one.row, one.names) for one in missing)
        yield [caching.Computed(0, {"new": np.array(2)}), caching.Computed(1, failure="broken")]

    found = caching.compute_missing({"old": "old", "new": "new"}, ["a", "b", "", "b"], compute)
    assert asked == [(0, ("new",)), (1, ("old", "new"))]
    assert found.arrays["old"].tolist() == [1, 0, 0, 0]
    assert found.failures[1] == found.failures[3] == "broken" and "no such" in found.failures[2]
    assert ArrayCache("new").get(["a", "b"]).keys() == {"a"}


def test_many_keys_share_one_file_and_are_found_by_index():
    store, keys = ArrayCache("many"), [f"{number:032x}" for number in range(10_000)]
    store.put(keys, np.arange(10_000))
    assert {key: int(value) for key, value in store.items(keys)} == {k: int(k, 16) for k in keys}
    assert {file.suffix for file in store.file.parent.iterdir()} <= {".sqlite", ".lock"}
    assert len(list(store.file.parent.iterdir())) <= 2
    with closing(sqlite3.connect(store.file)) as db:
        [plan] = db.execute(f"EXPLAIN QUERY PLAN {caching._SELECT} WHERE key IN (1, 2)")
    assert "USING INDEX" in plan[-1]


def test_moved_files_and_copies_cost_nothing(model, tmp_path):
    files, expected = write_noise(tmp_path / "images", 20)
    twin = shutil.copy(files[3], tmp_path / "images/twin.bmp")
    assert finish(model, [*files, twin], expected[[*range(20), 3]]) == 20
    moved = (tmp_path / "images").rename(tmp_path / "elsewhere")
    assert finish(model.rename(tmp_path / "m"), [moved / f.name for f in files], expected) == 0


@pytest.mark.parametrize("settled", [False, True])
def test_an_edited_image_is_encoded_again_though_its_size_and_date_are_kept(
    model, tmp_path, monkeypatch, settled
):
    if settled:  # the file's hash is then remembered, not computed
        monkeypatch.setattr(caching, "_FRESH_NS", 0)
    files, expected = write_noise(tmp_path / "images", 5)
    time.sleep(0.05)  # past a tick of the file system's clock
    finish(model, files, expected)
    before = files[0].stat()
    expected[:1] = write_noise(tmp_path / "images", 1, seed=1)[1]
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert finish(model, files, expected) == 1


def test_a_known_file_is_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_FRESH_NS", -(10**9))
    files, _ = write_noise(tmp_path / "images", 3)
    keys = caching.content_keys(files)
    monkeypatch.setattr(caching, "content_key", lambda file: pytest.fail(f"read {file}"))
    assert caching.content_keys(files) == keys and len(set(keys)) == 3


def test_without_a_change_time_no_hash_is_remembered(tmp_path, monkeypatch):
    """As on Windows, where an edit that keeps the date changes nothing that stat shows."""
    monkeypatch.setattr(caching, "_HAS_CHANGE_TIME", False)
    monkeypatch.setattr(caching, "_stamp", lambda file: caching._Stamp("the same", 0))
    before = caching.content_keys(write_noise(tmp_path / "images", 1)[0])
    assert caching.content_keys(write_noise(tmp_path / "images", 1, seed=1)[0]) != before


def test_an_image_edited_while_it_waits_is_not_stored_under_its_old_key(model, tmp_path):
    files, expected = write_noise(tmp_path / "images", 1)
    with listen(lambda *_: write_noise(tmp_path / "images", 1, seed=1)):
        encoded = Plain.choose(model).images(files)
    assert "changed" in encoded.failures[str(files[0])]
    write_noise(tmp_path / "images", 1)
    assert finish(model, files, expected) == 1


def test_a_killed_command_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # batches of 16
    model = plain_model(tmp_path / "model", log=tmp_path / "log", stall_at=4)
    files, expected = write_noise(tmp_path / "images", 100)
    with start(model, files, tmp_path / "out.npy") as process:
        while process.poll() is None and is_cached(Plain.choose(model), files).sum() < 48:
            time.sleep(0.05)
        process.kill()
    (tmp_path / "log").write_bytes(b" " * 99)
    assert process.returncode == -9
    assert finish(model, files, expected) == 100 - 48


def test_a_kill_in_the_middle_of_a_write_leaves_the_earlier_ones():
    ArrayCache("torn").put(["kept"], [np.arange(3)])
    script = """
import os, sys
from unspur import cache
with cache._connect(cache.ArrayCache("torn").file) as db:
    db.executemany(cache._INSERT, (cache._row(str(i), cache.np.zeros(999)) for i in range(999)))
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert ArrayCache("torn").file.stat().st_size > 1_000_000
    assert ArrayCache("torn").get(["kept", "0", "1"]).keys() == {"kept"}


def test_two_processes_share_a_cache(model, tmp_path):
    files, expected = write_noise(tmp_path / "images", 400)
    outs = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for process, out in [(start(model, files, out), out) for out in outs]:
        said = process.communicate()[1]
        assert process.returncode == 0, said
        assert_array_equal(np.load(out), expected)
    assert finish(model, files, expected) == 0


def test_a_full_disk_says_what_to_do_and_keeps_finished_work(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # small batches, of which some fit
    files, expected = write_noise(tmp_path / "images", 300)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, 80_000))

    _, said = start(model, files, tmp_path / "out.npy", preexec_fn=fill).communicate()
    assert "InputError: Cannot use the cache" in said and "UNSPUR_CACHE" in said
    assert 0 < finish(model, files, expected) < 250


def test_a_cache_that_cannot_be_made_says_what_to_do(cache):
    cache.write_text("a file")
    with pytest.raises(InputError, match="UNSPUR_CACHE"):
        ArrayCache("any").put(["a"], [np.zeros(1)])


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda data: b"", 200),
        (lambda data: b"not a database" * 999, 200),
        (lambda data: data[: len(data) * 3 // 4], 200),
        (lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:], 1),
    ],
    ids=["emptied", "overwritten", "cut short", "a bit flipped"],
)
def test_what_was_damaged_is_computed_again(model, tmp_path, cache, damage, lost):
    files, expected = write_noise(tmp_path / "images", 200)
    finish(model, files, expected)
    [file] = cache.glob("images-*.sqlite")
    file.write_bytes(damage(file.read_bytes()))
    assert finish(model, files, expected) == lost
    assert finish(model, files, expected) == 0


def test_no_damage_gives_a_wrong_array_or_an_unusable_cache():
    store, rng = ArrayCache("fuzzed"), np.random.default_rng(0)
    arrays = {f"key {number}": rng.normal(size=40) for number in range(30)}
    store.put(arrays.keys(), arrays.values())
    sound = np.fromfile(store.file, np.uint8)
    page_heads = np.add.outer(np.arange(4096, len(sound), 4096), [0, 3, 4, 5, 8, 9, 12])
    places = [*range(16, 112), *range(3930, 4096, 3), *page_heads.ravel()]
    for place in [*places, *rng.integers(len(sound), size=40)]:
        damaged = sound.copy()
        damaged[place] ^= rng.integers(1, 256, dtype=np.uint8)
        damaged.tofile(store.file)
        found = store.get(arrays)
        assert all(np.array_equal(value, arrays[key]) for key, value in found.items()), place
        missing = arrays.keys() - found.keys()
        store.put(sorted(missing), [arrays[key] for key in sorted(missing)])
        assert store.get(missing).keys() == missing, place
