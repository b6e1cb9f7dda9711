"""Turn 16-bit depth PNGs into a store, check that no value changed, and compare its decoding speed with Pillow's.

    python examples/depth_store.py
    python examples/depth_store.py "depth/*.png" --out depth.store

Without files it makes frames of its own. Without --out the store is deleted at the end.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import datapipes as dp


def make_frames(folder: Path, count: int = 8) -> Path:
    """A ball rolls past a wall. As in a real sensor, depth in millimetres comes from a noisy, rounded disparity."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:480, :640]
    for number in range(count):
        room = np.minimum(3000 + 2 * x, 500_000 / np.maximum(y - 150, 1))
        inside = 110**2 - (x - 150 - 40 * number) ** 2 - (y - 280) ** 2
        depth = np.where(inside > 0, 1400 - 2 * np.sqrt(inside.clip(0)), room)
        depth = 350_000 / np.rint(350_000 / depth + rng.normal(0, 0.2, depth.shape))
        depth[np.abs(inside) < 600] = 0  # no reading at the ball's edge
        Image.fromarray(depth.astype(np.uint16)).save(folder / f"frame-{number:03}.png")
    return folder


def from_store(batches: Iterable[dict]) -> Iterator[tuple[str, np.ndarray]]:
    for batch in batches:
        for path, frame in zip(batch["path"], batch["image"], strict=True):
            yield path, frame.numpy()


def from_png(path: str) -> np.ndarray:
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)  # as the parser does
        return np.asarray(image)


def cpu_seconds(frames: Callable[[], Iterable[object]]) -> float:
    """The best of three passes. CPU time counts all threads, so the store gains nothing from having several."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        for _ in frames():
            pass
        seconds.append(time.process_time() - start)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="16-bit grey PNGs: paths, folders or globs")
    parser.add_argument("--out", type=Path, help="a folder to keep the store in")
    parser.add_argument("--level", type=int, help="zstd's level, from 1 to 22")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        files = args.files or make_frames(Path(scratch) / "frames")
        store = args.out or Path(scratch) / "depth.store"
        print(dp.write_store(dp.shard_files(files).batched_parse_image(), store, level=args.level))

        paths, batches = [], dp.open_store(store).distribute_even(batch_size=8)
        for path, frame in from_store(batches):
            if not np.array_equal(frame, from_png(path)):
                sys.exit(f"{path}: the store's frame differs from what Pillow reads.")
            paths.append(path)
        print(f"\nLossless: all {len(paths):,} frames equal what Pillow reads.")

        ours, pillow = cpu_seconds(lambda: from_store(batches)), cpu_seconds(lambda: map(from_png, paths))
        print(f"Frames per CPU second: store {len(paths) / ours:,.0f}, Pillow {len(paths) / pillow:,.0f}")


if __name__ == "__main__":
    main()
