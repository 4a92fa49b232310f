"""Measures what finding groups costs, and how well copies of photos are found.

    python benchmarks/group_finding.py             CPU seconds and memory at 5,000 and 50,000 rows
    python benchmarks/group_finding.py FOLDER...   recall and false pairs on the photos in each
    python benchmarks/group_finding.py FILE.npz    the same on its `x_train`

Set OMP_NUM_THREADS=1, or idle threads count as CPU time.
"""

import io
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from keras_mixcal.data.groups.copies import copies_among, thumbnails
from keras_mixcal.data.groups.scenes import find_scenes
from keras_mixcal.data.groups.vectors import VectorSearch, runs_of_rows

COPIED = 100


def saved_again(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the image at another size, proportion and JPEG quality."""
    file = io.BytesIO()
    size = rng.integers(80, 300, 2).tolist()
    image.resize(size).save(file, "JPEG", quality=int(rng.integers(30, 96)))
    return Image.open(file)


def brightened(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the image up to 15% brighter or darker, and saved again."""
    return saved_again(ImageEnhance.Brightness(image).enhance(rng.uniform(0.85, 1.15)), rng)


def turned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return the image turned by up to 5 degrees, less up to 8% at each side, and brightened."""
    image = image.resize((224, 224)).rotate(rng.uniform(-5, 5), Image.Resampling.BILINEAR)
    left, top, right, bottom = rng.uniform(0, 0.08 * 224, 4)
    return brightened(image.crop((left, top, 224 - right, 224 - bottom)), rng)


def small(images: list[Image.Image], side: int) -> np.ndarray:
    """Return the thumbnails of the images, read at `side` pixels."""
    resized = (image.resize((side, side), Image.Resampling.BILINEAR) for image in images)
    return np.concatenate([thumbnails(np.atleast_3d(np.asarray(each))[None]) for each in resized])


def pairs(*keys: np.ndarray) -> int:
    """Count the pairs of rows that share all keys."""
    counts = np.unique(np.stack(keys), axis=1, return_counts=True)[1]
    return int(counts @ (counts - 1) // 2)


def print_quality(path: Path) -> None:
    """Print what is found as the photos are, and with three copies each of some of them."""
    if path.is_dir():
        files = sorted(f for f in path.rglob("*") if f.suffix in Image.registered_extensions())
        images, side = [Image.open(file).convert("RGB") for file in files], 224
    else:
        images = [Image.fromarray(each.squeeze()) for each in np.load(path)["x_train"]]
        side = images[0].width
    rng, originals = np.random.default_rng(0), small(images, side)
    start = time.process_time()
    given = copies_among(originals)
    sizes = np.bincount(given)
    print(f"{path}: {len(images)} images at {side} pixels, {time.process_time() - start:.1f} s")
    print(f"  as given: {sizes[sizes > 1].sum()} in {np.sum(sizes > 1)} groups, most {sizes.max()}")
    copied = np.repeat(rng.permutation(len(images))[:COPIED], 3)
    source = np.concatenate([np.arange(len(images)), copied])
    for change in saved_again, brightened, turned:
        copies = small([change(images[row], rng) for row in copied], side)
        ids = copies_among(np.concatenate([originals, copies]))
        recall = pairs(ids, source) / pairs(source)
        # A copy is false if it joins another picture's group and not its own.
        strays = np.isin(ids[len(images) :], ids[: len(images)]) & (
            ids[len(images) :] != ids[copied]
        )
        print(f"  {change.__name__}: recall of pairs {recall:.1%}, false copies {strays.sum()}")


def print_cost(name: str, find: Callable[..., np.ndarray], *inputs: np.ndarray) -> None:
    """Print CPU seconds, and the peak memory beyond the inputs from a second, traced call."""
    start = time.process_time()
    groups = len(np.unique(find(*inputs)))
    seconds = time.process_time() - start
    tracemalloc.start()
    find(*inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"| {name} | {len(inputs[0]):,} | {groups:,} | {seconds:.1f} | {peak / 1e6:.0f} |")


def print_costs(rows: int) -> None:
    """A tenth of the images are copies, and the vectors come in runs of 10."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 256, (rows * 9 // 10, 8, 8, 3), np.uint8)
    images = [Image.fromarray(each).resize((32, 32)) for each in coarse]
    images += [saved_again(image, rng) for image in images[: rows // 10]]
    print_cost("copies", copies_among, small(images, 32))
    runs = np.arange(rows) // 10
    x = rng.standard_normal((rows, 768), np.float32)
    x += 3 * rng.standard_normal((rows // 10, 768), np.float32)[runs]
    print_cost("near-equal rows", lambda x, labels: VectorSearch(x).copies(labels), x, runs % 10)
    print_cost("runs", runs_of_rows, x, runs % 10)
    print_cost("scenes", lambda x, labels: find_scenes(x, labels).ids, x, runs % 10)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print_quality(Path(name))
    if not sys.argv[1:]:
        print("| finder | rows | groups | CPU seconds | peak MB |\n|---|---|---|---|---|")
        for size in 5_000, 50_000:
            print_costs(size)
