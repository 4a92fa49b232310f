"""The limit on the size of the cache."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from keras_mixcal import InputError
from keras_mixcal.data import cache, load_dataset
from support import write_images

BLOCK = 4096
CLASSES = {"ant": 10, "bee": 10}


@pytest.fixture(autouse=True)
def _ten_blocks(in_empty_folder, monkeypatch):
    monkeypatch.setenv("MIXCAL_CACHE", "cache")
    monkeypatch.setenv("MIXCAL_CACHE_GB", str(10.1 * BLOCK / 1e9))
    monkeypatch.setattr("atexit.register", lambda *call: None)


def add(number):
    """Write a file of features, which was last used at the second of its number."""
    file = Path(f"cache/features/{number % 3:016x}/{number:016x}")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"values")
    os.utime(file, (number, number))
    cache.count_new([file])


def numbers_left():
    return sorted(int(file.name, 16) for file in Path("cache/features").glob("*/*"))


def test_the_oldest_go_from_every_encoders_folder_and_nothing_of_the_users():
    Path("cache").mkdir()
    for name in ("notes.json", "holiday-2020-01.pixels"):
        Path("cache", name).write_bytes(bytes(20 * BLOCK))
    for number in range(11):
        add(number)
    assert numbers_left() == list(range(2, 11))
    assert Path("cache/notes.json").exists()
    assert Path("cache/holiday-2020-01.pixels").exists()


def test_files_are_listed_only_past_the_limit_or_if_the_ledger_is_damaged_or_old(monkeypatch):
    listings, make_room = [], cache._make_room
    monkeypatch.setattr(cache, "_make_room", lambda *how: listings.append(1) or make_room(*how))
    for number in range(8):
        add(number)
    assert len(listings) == 1
    for number, content in enumerate((b"\0\xff", b"0 1000"), 8):
        Path("cache/ledger").write_bytes(content)
        add(number)
    assert (len(listings), len(numbers_left())) == (3, 10)
    add(10)
    assert (len(listings), len(numbers_left())) == (4, 9)


def test_writers_at_the_same_time_lose_no_count(monkeypatch):
    monkeypatch.setenv("MIXCAL_CACHE_GB", "inf")
    add(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(1, 40)))
    assert Path("cache/ledger").read_text().startswith(f"{40 * BLOCK} ")


def test_decoded_images_go_too_unless_they_were_used_again_or_are_being_written():
    pixels = {}
    for name in "abc":  # three blocks each
        load_dataset(write_images(name, CLASSES))
        (pixels[name],) = set(Path("cache").glob("*.pixels")) - set(pixels.values())
        for file in Path("cache").glob(f"{pixels[name].stem}.*"):
            os.utime(file, (len(pixels), len(pixels)))
    load_dataset("a")
    with cache.source_lock(Path("cache"), pixels["b"].name[:16]):
        for number in range(100, 104):
            add(number)
    assert [file.exists() for file in pixels.values()] == [True, True, False]


def test_images_that_can_never_fit_are_read_all_the_same_and_drive_nothing_out(monkeypatch):
    add(1)
    monkeypatch.setenv("MIXCAL_CACHE_GB", str(5 * BLOCK / 1e9))
    fingerprint = load_dataset(write_images("large", CLASSES, side=32)).fingerprint()
    assert (numbers_left(), list(Path("cache").glob("*.pixels"))) == ([1], [])
    monkeypatch.delenv("MIXCAL_CACHE_GB")
    assert load_dataset("large").fingerprint() == fingerprint


@pytest.mark.parametrize("text", ["5GB", "-1", "nan"])
def test_a_bad_limit_is_named(text, monkeypatch):
    monkeypatch.setenv("MIXCAL_CACHE_GB", text)
    with pytest.raises(InputError, match=f"MIXCAL_CACHE_GB is .* gigabytes.* Received: '{text}'"):
        load_dataset(write_images("photos", CLASSES))
