import numpy as np
from PIL import Image

from unspur.experiments.paste import composite, crop, mixup, paste, transplant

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


def test_a_transplant_brings_the_donor_s_detail_in_the_picture_s_colours():
    image = Image.new("RGB", (100, 60), (100, 110, 120))
    donor = Image.new("RGB", (200, 200), (150, 150, 150))
    donor.paste((180, 180, 180), (140, 40, 160, 60))
    mask = np.zeros((10, 10), bool)
    mask[1:4, 6:9] = True
    change = np.asarray(transplant(image, donor, mask), int) - np.asarray(image, int)
    assert (abs(change[14:16, 73:77] - 30) <= 1).all()
    assert abs(change[8:10, 65:85]).max() <= 1
    assert not change[30:].any() and not change[:, :50].any()
    assert transplant(image, donor, np.zeros_like(mask)) == image
