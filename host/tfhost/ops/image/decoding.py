"""Decoding JPEG, PNG, GIF, BMP and WebP through Pillow, to the same pixels as TensorFlow."""

from __future__ import annotations

import importlib
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfhost.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static

# Over all frames. A file of a few bytes can declare any size.
MAX_PIXELS = 1 << 27
_SRGB_GAMMA = 0.45455
_WHOLE = slice(0, None)
_END_OF_JPEG = b"\xff\xd9"

_MAGIC = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG\r\n\x1a\n",
    "Gif": rb"GIF8",
    "Bmp": rb"BM",
    "WebP": rb"RIFF....WEBP",
}


def pillow_module(name: str) -> Any:
    try:
        return importlib.import_module(f"PIL.{name}")
    except ModuleNotFoundError:
        raise FailedPreconditionError(
            "image formats need Pillow: pip install 'tfhost[images]'"
        ) from None


def _format_of(contents: Array) -> str:
    require_shape("contents", contents.shape, ())
    for name, magic in _MAGIC.items():
        if re.match(magic, contents.item(), re.DOTALL):
            return name
    raise InvalidArgumentError("the contents are not a JPEG, PNG, GIF, BMP or WebP image")


def _check_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise ResourceExhaustedError(f"the image has {count:,} pixels; the limit is {MAX_PIXELS:,}")


@contextmanager
def _opened(contents: Array, may_be_cut: bool = False) -> Iterator[Any]:
    """Only the one decoder is loaded, so no other of Pillow's formats sees untrusted bytes."""
    name = _format_of(contents)
    plugin = pillow_module(f"{name}ImagePlugin")
    data = contents.item() + (_END_OF_JPEG if may_be_cut and name == "Jpeg" else b"")
    try:
        with getattr(plugin, f"{name}ImageFile")(io.BytesIO(data)) as image:
            _check_pixels(image.width * image.height)
            yield image
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise InvalidArgumentError(f"the {name.upper()} image is invalid: {error}") from error


def _pixels(image: Any) -> Array:
    return np.atleast_3d(np.asarray(image))


def _doubled(plane: Array, axis: int) -> Array:
    """Upsamples by 2 with weights 3 and 1. The caller divides by their sum, 4."""
    x = plane.swapaxes(0, axis)
    result = np.repeat(3 * x, 2, 0)
    result[::2] += np.concatenate([x[:1], x[:-1]])
    result[1::2] += np.concatenate([x[1:], x[-1:]])
    return result.swapaxes(0, axis)


def _smoothed(plane: Array, across: float, down: float) -> Array:
    """libjpeg's "fancy" upsampling, of a plane whose samples were merely repeated."""
    height, width = plane.shape
    even_rows, even_columns = np.arange(height)[:, None] % 2 == 0, np.arange(width) % 2 == 0
    if (across, down) == (2, 2) and width > 4:
        plane = (_doubled(_doubled(plane[::2, ::2], 0), 1)[:height, :width] + 7 + even_columns) >> 4
    elif (across, down) == (2, 1) and width > 4:
        plane = (_doubled(plane[:, ::2], 1)[:, :width] + 2 - even_columns) >> 2
    elif (across, down) == (1, 2):
        plane = (_doubled(plane[::2], 0)[:height] + 2 - even_rows) >> 2
    return plane


def _smooth_rgb(image: Any, ratio: int, columns: slice) -> Array:
    _, luma_across, luma_down, _ = image.layer[0]
    # For a crop, libjpeg starts at a whole block, and smooths as if the image ended with the crop.
    margin = columns.start % (8 * luma_across // ratio)
    stored = _pixels(image)[:, columns.start - margin : columns.stop]
    luma, *chroma = np.moveaxis(stored, -1, 0).astype(np.int32)
    for index, (_, across, down, _) in enumerate(image.layer[1:]):
        across, down = luma_across / across, luma_down / down
        # When it scales an image down, libjpeg decodes such a plane larger and skips this.
        if ratio == 1 or (ratio < 8 and across != down):
            chroma[index] = _smoothed(chroma[index], across, down)
    blue, red = chroma[0] - 128, chroma[1] - 128
    # The JFIF conversion, in 16-bit fixed point.
    shifts = (91881 * red, -22554 * blue - 46802 * red, 116130 * blue)
    planes = [(luma + ((shift + 32768) >> 16)).clip(0, 255).astype(np.uint8) for shift in shifts]
    return np.stack(planes, -1)[:, margin:]


def _decode_jpeg(image: Any, channels: int, attrs: Any, columns: slice = _WHOLE) -> Array:
    ratio, method = attrs.get("ratio", 1), attrs.get("dct_method", "")
    if ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"ratio must be 1, 2, 4 or 8, not {ratio}")
    if method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise InvalidArgumentError(f"the dct_method {method!r} is unknown")
    if channels == 4:
        raise InvalidArgumentError("a JPEG image cannot have 4 channels")
    # TensorFlow defaults to the fast transform with smooth chroma. Pillow has the fast transform
    # only with blocky chroma, so the planes are taken as they are and smoothed here.
    is_fast = method != "INTEGER_ACCURATE"
    is_ycc = image.mode == "RGB" and image.info.get("adobe_transform") != 0
    smooth = is_fast and is_ycc and channels != 1 and attrs.get("fancy_upscaling", True)
    size = [-(-side // ratio) for side in image.size]
    mode = "L" if channels == 1 else "YCbCr" if smooth else None
    image.draft(mode, tuple(max(side // ratio, 1) for side in image.size))
    if list(image.size) != size:
        raise UnimplementedError(f"the image is too small to scale down by {ratio}")
    image.decoderconfig = (ratio, int(is_fast))
    if smooth:
        return _smooth_rgb(image, ratio, columns)
    pixels = _pixels(image)[:, columns]
    if image.mode == "CMYK":
        if channels == 1:
            raise InvalidArgumentError("a CMYK image cannot be decoded to 1 channel")
        light = (255 - pixels if "adobe" in image.info else pixels).astype(np.uint16)
        return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
    return pixels.repeat(3, -1) if channels == 3 and image.mode == "L" else pixels


def _png_samples(image: Any, contents: Array, wants_16_bits: bool) -> Array:
    """Gray or RGB, then alpha if the file has any."""
    depth, color_type = contents.item()[24:26]
    if image.mode == "P":
        return _pixels(image.convert("RGBA" if "transparency" in image.info else "RGB"))
    samples = _pixels(image.convert("L") if image.mode == "1" else image)
    if depth < 16 or color_type == 0:
        return samples.astype(np.uint16 if depth == 16 else np.uint8, copy=False)
    if color_type == 4:
        if wants_16_bits:
            raise UnimplementedError("16-bit gray with alpha can only be decoded to uint8")
        return samples[..., [0, 3]]
    # Pillow keeps the high byte of each sample. Swapping the byte order gets the low one.
    with _opened(contents) as again:
        again.tile = [tile._replace(args=f"{image.mode};16L") for tile in again.tile]
        return np.asarray(samples.astype(np.uint16) << 8 | _pixels(again))


def _gray(color: Array, gamma: float, is_narrowed: bool) -> Array:
    """As libpng mixes: in 15-bit fixed point, and in linear light if the file gives its gamma."""
    weights, top = np.array([[9797], [19234], [3737]], np.uint32), np.iinfo(color.dtype).max
    if abs(gamma - 1) <= 0.05:
        rounding = 16384 if color.itemsize == 2 else 0
        return np.asarray((color @ weights + rounding) >> 15, color.dtype)
    # Its tables have 11 bits where 16-bit samples are to become 8-bit ones.
    shift = 5 if color.itemsize == 2 and is_narrowed else 0
    levels = np.linspace(0, 1, (top >> shift) + 1)
    inverse = round(1 / gamma, 5)
    powers = inverse, round(1 / inverse, 5)
    to_linear, from_linear = ((top * levels**power + 0.5).astype(np.uint32) for power in powers)
    mixed = from_linear[(to_linear[color >> shift] @ weights + 16384) >> 15 >> shift]
    first = color[..., :1]
    is_gray = (color == first).all(-1, keepdims=True)
    if shift:
        bounds = ((np.arange(255) * 257 + 128) * (top >> shift) + 32768) // top
        first = np.searchsorted(bounds, first >> shift) * 257
    return np.where(is_gray, first, mixed).astype(color.dtype)


def _decode_png(image: Any, contents: Array, channels: int, dtype: DType) -> Array:
    samples = _png_samples(image, contents, dtype is not dtypes.uint8)
    channels = channels or samples.shape[-1]
    color, alpha = np.split(samples, [3 if samples.shape[-1] > 2 else 1], -1)
    if channels < 3 and color.shape[-1] == 3:
        gamma = _SRGB_GAMMA if "srgb" in image.info else image.info.get("gamma") or 1.0
        color = _gray(color, gamma, is_narrowed=dtype is dtypes.uint8)
    elif channels >= 3 and color.shape[-1] == 1:
        color = color.repeat(3, -1)
    if channels in (2, 4) and not alpha.size:
        is_clear = (samples == image.info.get("transparency", -1)).all(-1, keepdims=True)
        # Even below 8 bits, TensorFlow's alpha is opaque at the file's own highest value.
        depth = 8 * color.itemsize if is_clear.any() else contents.item()[24]
        alpha = np.where(is_clear, 0, (1 << depth) - 1).astype(color.dtype)
    pixels = color if channels in (1, 3) else np.concatenate([color, alpha], -1)
    return pixels * np.uint16(257) if dtype is dtypes.uint16 and pixels.itemsize == 1 else pixels


def _decode_bmp(image: Any, contents: Array, channels: int) -> Array:
    """TensorFlow takes the stored bytes as they are, and ignores any palette or masks."""
    data = contents.item()
    start, bits = int.from_bytes(data[10:14], "little"), int.from_bytes(data[28:30], "little")
    if bits not in (8, 24, 32):
        raise InvalidArgumentError(f"BMP images of {bits} bits a pixel are not supported")
    width, height, depth = image.width, image.height, bits // 8
    stride = (width * depth + 3) // 4 * 4
    rows = np.frombuffer(data, np.uint8, height * stride, start).reshape(height, stride)
    is_top_down = int.from_bytes(data[22:26], "little", signed=True) < 0
    pixels = (rows if is_top_down else rows[::-1])[:, : width * depth].reshape(height, width, depth)
    channels = channels or depth
    if channels == 1 and depth > 1:
        raise InvalidArgumentError("a colour BMP image cannot be decoded to 1 channel")
    result = np.full((height, width, channels), 255, np.uint8)
    result[..., :3] = pixels[..., 2::-1]
    if depth == channels == 4:
        result[..., 3] = pixels[..., 3]
    return result


def _decode_frames(image: Any, mode: str, all_frames: bool) -> Array:
    count = image.n_frames if all_frames else 1
    frames = []
    for index in range(count):
        image.seek(index)
        _check_pixels(count * image.width * image.height)
        frame = _pixels(image.convert("RGBA"))
        if image.format == "GIF":
            frame = frame * (frame[..., 3:] > 0)
            # TensorFlow draws each frame over the last, whatever the file says to clear.
            image.dispose = None
        frames.append(frame[..., : len(mode)])
    return np.stack(frames)


def _as_type(pixels: Array, dtype: DType) -> Array:
    if dtype is dtypes.float32:
        return pixels.astype(np.float32) * np.float32(1 / np.iinfo(pixels.dtype).max)
    if pixels.dtype == dtype.numpy:
        return pixels
    return (pixels >> 8).astype(np.uint8) if dtype is dtypes.uint8 else pixels * np.uint16(256)


def _image_shape(*_: Static, channels: int = 3, ctx: RuleContext) -> Shape:
    if ctx.node.op in ("DecodeGif", "DecodeWebP"):
        return None, None, None, channels or None
    return None if ctx.node.attrs.get("expand_animations") else (None, None, channels or None)


@op(
    "DecodeImage",
    "DecodeJpeg",
    "DecodePng",
    "DecodeGif",
    "DecodeBmp",
    "DecodeWebP",
    shape=_image_shape,
)
def decode_image(
    contents: Array,
    *,
    channels: int = 3,
    dtype: DType = dtypes.uint8,
    expand_animations: bool = False,
    try_recover_truncated: bool = False,
    ctx: KernelContext,
) -> Array:
    """As in TensorFlow, the JPEG, PNG and GIF ops each take all three formats."""
    if channels not in (0, 1, 3, 4):
        raise InvalidArgumentError(f"channels must be 0, 1, 3 or 4, not {channels}")
    found, asked = _format_of(contents), ctx.node.op.removeprefix("Decode")
    if asked not in ("Image", found) and {"Bmp", "WebP"} & {asked, found}:
        raise InvalidArgumentError(f"{ctx.node.op} cannot decode a {found.upper()} image")
    with _opened(contents, try_recover_truncated) as image:
        if found == "Jpeg":
            pixels = _decode_jpeg(image, channels, ctx.node.attrs)
        elif found == "Png":
            pixels = _decode_png(image, contents, channels, dtype)
        elif found == "Bmp":
            pixels = _decode_bmp(image, contents, channels)
        else:
            mode = "RGB" if found == "Gif" else "RGBA" if image.is_animated else image.mode
            if channels not in (0, len(mode)):
                raise InvalidArgumentError(f"the image has {len(mode)} channels, not {channels}")
            if asked in ("Jpeg", "Png") and image.is_animated:
                raise InvalidArgumentError(f"{ctx.node.op} cannot decode an animation")
            is_sequence = asked == found or expand_animations
            frames = _decode_frames(image, mode, is_sequence)
            return _as_type(frames if is_sequence else frames[0], dtype)
    return _as_type(pixels[None] if asked == "Gif" else pixels, dtype)


@op("DecodeAndCropJpeg", shape=_image_shape)
def decode_and_crop(contents: Array, window: Array, *, channels: int, ctx: KernelContext) -> Array:
    if _format_of(contents) != "Jpeg":
        raise InvalidArgumentError("the contents are not a JPEG image")
    top, left, height, width = window.tolist()
    attrs = ctx.node.attrs
    with _opened(contents, attrs["try_recover_truncated"]) as image:
        size = [-(-side // max(attrs["ratio"], 1)) for side in (image.height, image.width)]
        if not (0 <= top < top + height <= size[0] and 0 <= left < left + width <= size[1]):
            raise InvalidArgumentError(
                f"the window {window.tolist()} is not within an image of {size}"
            )
        return _decode_jpeg(image, channels, attrs, slice(left, left + width))[top : top + height]


@op("ExtractJpegShape", shape=lambda _: (3,))
def jpeg_shape(contents: Array, *, output_type: DType) -> Array:
    with _opened(contents) as image:
        if image.format != "JPEG":
            raise InvalidArgumentError("the contents are not a JPEG image")
        return np.array([image.height, image.width, image.layers], output_type.numpy)
