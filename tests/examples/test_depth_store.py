"""The example of a store, run as a user runs it."""

import re

import numpy as np
from PIL import Image

import datapipes as dp
from examples.depth_store import make_frames
from tests.support import run


def test_it_keeps_frames_of_two_sizes_exactly_and_reports_their_true_ratio(tmp_path):
    frames, store = make_frames(tmp_path / "frames", 2), tmp_path / "store"
    Image.fromarray(np.arange(65_535, 0, -3, dtype=np.uint16).reshape(85, 257)).save(frames / "ramp.png")
    output = run("examples/depth_store.py", frames / "*.png", "--out", store).stdout

    stored, source = (sum(file.stat().st_size for file in folder.iterdir()) for folder in (store, frames))
    assert stored < source
    assert f"{stored / source:.3f} times the {source:,} bytes" in output
    assert "Lossless: all 3 frames" in output
    assert re.search(r"store [\d,]+, Pillow [\d,]+", output)
    (batch,) = dp.open_store(store).distribute_even(batch_size=3)
    for frame, file in zip(batch["image"], sorted(frames.iterdir()), strict=True):
        with Image.open(file) as image:
            np.testing.assert_array_equal(frame.numpy(), np.asarray(image))
