"""Encoding PNG and JPEG. The files hold TensorFlow's pixels, though not always its bytes."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import scalar
from tfhost.ops.image.decoding import pillow_module
from tfhost.ops.text.strings import strings_of


def _encode(pixels: Array, file_format: str, channels: tuple[int, ...], **options: Any) -> bytes:
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] not in channels:
        raise InvalidArgumentError(
            f"an image of shape {list(pixels.shape)} cannot be a {file_format}"
        )
    is_gray = pixels.shape[2] == 1
    if pixels.itemsize > 1 and not is_gray:
        raise UnimplementedError("only gray images can be encoded with 16 bits")
    file = io.BytesIO()
    image = pillow_module("Image").fromarray(pixels[..., 0] if is_gray else pixels)
    image.save(file, file_format, **options)
    return file.getvalue()


@op("EncodePng", shape=lambda images: images.shape and images.shape[:-3])
def encode_png(images: Array, *, compression: int) -> Array:
    batch = images.shape[:-3]
    files = (
        _encode(images[place], "PNG", (1, 2, 3, 4), compress_level=compression)
        for place in np.ndindex(*batch)
    )
    return strings_of(files, batch)


@op("EncodeJpeg", shape=scalar)
def encode_jpeg(
    image: Array,
    *,
    format: str = "",
    quality: int,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
) -> bytes:
    if not 0 <= quality <= 100:
        raise InvalidArgumentError(f"quality must be in [0, 100], not {quality}")
    return _encode(
        image,
        "JPEG",
        {"": (1, 3), "grayscale": (1,), "rgb": (3,)}[format],
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling else "4:4:4",
    )


@op("EncodeJpegVariableQuality", shape=scalar)
def encode_jpeg_at(image: Array, quality: Array) -> bytes:
    return encode_jpeg(image, quality=quality.item())
