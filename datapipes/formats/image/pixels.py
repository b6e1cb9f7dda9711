"""From the bytes of an image file to its pixels, upright and with all their bits."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from datapipes.errors import require

MODES = ("RGB", "RGBA", "L", "LA", "P")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102
_AS_STORED = ("L", "LA", "RGB", "RGBA", "I", "F")


class UnfitImageError(ValueError):
    """The file cannot give the pixels that were asked for. The message says why."""


def pillow() -> Any:
    return require("PIL.Image", "image", "Decoding images")


def read_pixels(data: bytes, mode: str | None) -> np.ndarray:
    """[height, width] or [height, width, channels]"""
    return _pixels(_open(data), data, mode)


def examine(data: bytes, mode: str | None) -> tuple[list[int], str, int]:
    """The shape and dtype that `read_pixels` gives, and the number of frames. Raises if the file is damaged."""
    _open(data).verify()  # decoding a PNG does not look at all of its checksums
    image = _open(data)
    if image.format not in ("JPEG", "MPO"):  # an MPO's other frames are a camera's previews
        frames = getattr(image, "n_frames", 1)
        pixels = _pixels(image, data, mode)
        return list(pixels.shape), pixels.dtype.name, frames
    size = list(image.size if _orientation(image) > 4 else image.size[::-1])
    image.draft(None, (1, 1))  # at a smaller scale, all bytes are still read
    pixels = _pixels(image, data, mode)
    return [*size, *pixels.shape[2:]], pixels.dtype.name, 1


def _open(data: bytes) -> Any:
    try:
        return pillow().open(io.BytesIO(data), formats=_FORMATS)
    except pillow().UnidentifiedImageError:
        if data.startswith(b"version https://git-lfs"):
            raise UnfitImageError("the file is a Git LFS pointer, and not the image. Run git lfs pull") from None
        raise UnfitImageError(
            f"the file is damaged, or is not PNG, JPEG, BMP, GIF, TIFF or WebP: it starts with {data[:16]!r}. "
            "For another format, pass decode=False and decode it in a map"
        ) from None


def _pixels(image: Any, data: bytes, mode: str | None) -> np.ndarray:
    if mode is None and image.format == "PNG" and image.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B"):
        pixels = _deep_png(image, data)
    else:
        pixels = np.asarray(_in_mode(image, mode))
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    turn = _orientation(image)  # only now: Pillow turns a TIFF as it loads it, and drops the tag
    pixels = pixels.swapaxes(0, 1) if turn > 4 else pixels
    return pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def _orientation(image: Any) -> int:
    turn = image.getexif().get(_ORIENTATION)
    return int(turn) if turn in range(1, 9) else 1


def _in_mode(image: Any, mode: str | None) -> Any:
    deep = image.mode.startswith("I;16")
    if mode == "P":
        if image.mode not in ("P", "L"):
            raise UnfitImageError(f'mode="P" asks for palette indices, but the image is {image.mode}. Leave mode= out')
        return image
    if mode is None:
        if image.format == "TIFF" and len(image.getbands()) > 1 and max(image.tag_v2.get(_BITS_PER_SAMPLE, [1])) > 8:
            raise UnfitImageError('Pillow reads just 8 bits of a 16-bit colour TIFF. Pass mode="RGB", or decode=False')
        if deep or image.mode in _AS_STORED:
            return image
        mode = "L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"
    if image.mode in ("I", "F"):
        raise UnfitImageError(f"32-bit or signed pixels have no set range to scale to mode={mode!r}. Leave mode= out")
    if deep:  # Pillow would clip at 255
        image = pillow().fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def _deep_png(image: Any, data: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Told that the byte order is the other, it keeps the low one."""
    layout = image.tile[0][3]
    if layout == "LA;16B":  # four bytes a pixel, which fit into RGBA as they are
        return _unpacked(image, "RGBA").view(">u2")
    return np.asarray(image).astype(np.uint16) << 8 | _unpacked(_open(data), layout.replace("16B", "16L"))


def _unpacked(image: Any, layout: str) -> np.ndarray:
    (tile,) = image.tile
    image.tile = [(*tile[:3], layout)]
    return np.asarray(image)
