import numpy as np
from PIL import Image

from unspur.experiments.paste import composite, crop, mixup, paste

BLACK = Image.new("RGB", (40, 20))
RED = Image.new("RGB", (64, 64), (200, 0, 0))


def test_paste_copies_the_box_and_changes_nothing_else():
    donor = Image.new("RGB", (64, 64), "blue")
    donor.paste(RED.crop((0, 0, 32, 32)))
    pixels = np.array(paste(BLACK, donor, (0, 0, 0.5, 0.5), at=(0.5, 0.5, 1, 1)))
    assert (pixels[10:, 20:] == (200, 0, 0)).all()
    assert not pixels[:10].any() and not pixels[:, :20].any()
    assert not np.array(BLACK).any()


def test_a_box_is_never_empty():
    assert crop(BLACK, (1, 1, 1, 1)).size == (1, 1)


def test_composite_follows_a_coarse_mask():
    pixels = np.array(composite(BLACK, RED, np.array([[True, False]])))
    assert (pixels[:, :8, 0] == 200).all() and not pixels[:, -8:].any()


def test_mixup_gives_the_donor_its_share():
    assert mixup(BLACK, RED).getpixel((3, 3)) == (50, 0, 0)
