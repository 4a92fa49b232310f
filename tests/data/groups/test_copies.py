"""The same picture saved again is a copy, and another picture on the same background is not."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont
from sklearn.datasets import load_digits

from keras_mixcal.data.groups.copies import copies_among, thumbnails

SIDE = 128


def photo(rng, cells=8, side=SIDE):
    coarse = rng.integers(0, 256, (cells, cells, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def saved_again(image, rng):
    file = io.BytesIO()
    image.resize(rng.integers(70, 200, 2).tolist()).save(
        file, "JPEG", quality=int(rng.integers(40, 95))
    )
    return Image.open(file)


def relit(image, rng):
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.9, 1.1))


def turned(image, rng):
    left, top, right, bottom = rng.uniform(0, 0.06 * SIDE, 4)
    image = image.rotate(rng.uniform(-4, 4), Image.Resampling.BILINEAR)
    return relit(image.crop((left, top, SIDE - right, SIDE - bottom)), rng)


def letter(text):
    image = Image.new("RGB", (SIDE, SIDE), "white")
    ImageDraw.Draw(image).text((30, 20), text, "black", ImageFont.load_default(60))
    return image


def found(images, side=64):
    pixels = np.stack([image.resize((side, side), Image.Resampling.BILINEAR) for image in images])
    return copies_among(np.concatenate([thumbnails(pixels[:3]), thumbnails(pixels[3:])]))


def assert_groups(ids, truth):
    truth = np.asarray(truth)
    np.testing.assert_array_equal(ids[:, None] == ids, truth[:, None] == truth)


@pytest.mark.parametrize("side", [224, 64, 32])
def test_forty_photos_saved_at_other_sizes_proportions_and_qualities_are_forty_groups(side):
    rng = np.random.default_rng(0)
    photos = [photo(rng) for _ in range(40)]
    copies = [saved_again(each, rng) for each in photos * 4]
    assert_groups(found(copies, side), np.tile(np.arange(40), 4))


def test_turned_cropped_and_brightened_versions_are_copies():
    rng = np.random.default_rng(0)
    photos = [photo(rng) for _ in range(20)]
    assert_groups(found([turned(each, rng) for each in photos * 5]), np.tile(np.arange(20), 5))


@pytest.mark.parametrize("truth", [[0, 0], [0, 1], [0, 0, 0, 1], [0] * 10, [*range(11)] * 26])
def test_copies_are_found_in_a_tiny_set_and_where_they_fill_the_crowd(truth):
    rng = np.random.default_rng(0)
    photos = [photo(rng) for _ in range(11)]
    assert_groups(found([saved_again(photos[each], rng) for each in truth]), truth)


@pytest.mark.parametrize("background", ["plain", "gradient", "textured"])
@pytest.mark.parametrize("reach", [1, 100])
def test_small_objects_on_one_background_are_not_copies(background, reach):
    rng, images = np.random.default_rng(0), []
    backdrop = {
        "plain": Image.new("RGB", (SIDE, SIDE), "white"),
        "gradient": Image.linear_gradient("L").resize((SIDE, SIDE)).convert("RGB"),
        "textured": photo(rng, 24),
    }[background]
    for _ in range(60):
        images.append(backdrop.copy())
        images[-1].paste(photo(rng, 3, 14), (10 + rng.integers(0, reach, 2)).tolist())
    assert_groups(found([*images, saved_again(images[0], rng)])[:60], range(60))


def test_letters_on_white_are_told_apart_and_their_copies_found():
    rng, letters = np.random.default_rng(0), list(map(letter, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
    images = letters + [saved_again(each, rng) for each in letters]
    assert_groups(found(images), [*range(26)] * 2)


def test_one_shape_in_another_colour_or_a_flat_picture_in_another_grey_is_no_copy():
    images = np.zeros((6, 32, 32, 3), np.uint8)
    images[0, 8:24, 8:24], images[1, 8:24, 8:24] = (196, 0, 0), (0, 100, 0)  # equally bright
    images[2:] = np.reshape([100, 130, 160, 160], (4, 1, 1, 1))
    assert_groups(copies_among(thumbnails(images)), [0, 1, 2, 3, 4, 4])


def test_classes_that_are_one_pattern_under_noise_are_not_groups():
    images = np.random.default_rng(0).normal(100, 10, (40, 100, 100, 3))
    images[::2, :25, :, 0] += 120
    images[1::2, :25, :, 2] += 120
    assert_groups(copies_among(thumbnails(images)), range(40))


def test_small_steps_do_not_chain_unlike_pictures():
    rng = np.random.default_rng(0)
    first, last = photo(rng, 16), photo(rng, 16)
    ids = found([Image.blend(first, last, share) for share in np.linspace(0, 1, 200)], 32)
    assert np.bincount(ids).max() <= 24


def test_handwritten_digits_are_not_copies():
    assert_groups(copies_among(thumbnails(load_digits().images[..., None])), range(1797))


@pytest.mark.parametrize("shape", [(4, 4, 1), (5, 40, 2), (16, 16, 7)])
@pytest.mark.parametrize("scale", [1e-6, 60_000])
def test_noise_of_any_shape_and_scale_has_only_its_true_copies(shape, scale):
    images = scale * np.random.default_rng(0).uniform(-1, 1, (50, *shape))
    images[1], images[2], images[3, 0, 0] = images[0], 1.03 * images[0], np.nan
    assert_groups(copies_among(thumbnails(images)), [0, 0, 0, *range(3, 50)])


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_blank_images_are_one_group(rows):
    assert copies_among(thumbnails(np.zeros((rows, 8, 8, 3), np.uint8))).tolist() == [0] * rows
