"""Decoding images and audio, and the audio front end."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest

from support import needs
from support.op_tables import call, table
from support.operands import sample
from support.oracle import OpCall, check_invalid, check_op, check_shape_rule
from tfhost import errors

Image = needs.module("PIL.Image")


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


def encoded(format, mode="RGB", size=(19, 27), **options):
    image = Image.fromarray(noise(*size, 4))
    image = image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)
    if options.get("save_all"):
        options["append_images"] = [image.rotate(90), image.rotate(20)]
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return np.array(buffer.getvalue(), object)


def check_decoding(op, *inputs, **attrs):
    decoding = OpCall(op, *inputs, **attrs)
    if op == "DecodeImage" and attrs.get("expand_animations", True):
        # The rank depends on the format, so there is no shape to check.
        np.testing.assert_array_equal(
            decoding.in_tfhost()[0], decoding.in_tensorflow()[0], strict=True
        )
    else:
        check_op(op, *inputs, **attrs)


JPEG, PNG, BMP = encoded("JPEG"), encoded("PNG"), encoded("BMP")
GIF, ANIMATION = encoded("GIF"), encoded("GIF", save_all=True)


@table(
    *[
        call("DecodeJpeg", encoded("JPEG", size=size, subsampling=subsampling), **attrs)
        for subsampling in (0, 1, 2)
        for size, attrs in [
            *[(size, {}) for size in [(19, 27), (32, 48), (3, 4), (1, 5)]],
            *[((37, 43), {"ratio": ratio}) for ratio in (2, 4, 8)],
            ((19, 27), {"channels": 1}),
            ((19, 27), {"fancy_upscaling": False}),
            ((19, 27), {"dct_method": "INTEGER_ACCURATE"}),
        ]
    ],
    *[call("DecodeJpeg", encoded("JPEG", m), channels=c) for m in ("L", "CMYK") for c in (0, 3)],
    call("DecodeJpeg", encoded("JPEG", progressive=True)),
    call("DecodeAndCropJpeg", encoded("JPEG", subsampling=0), np.int32([1, 2, 4, 3])),
    *[
        call("DecodeAndCropJpeg", encoded("JPEG", size=(70, 90), subsampling=s), np.int32(window))
        for s in (1, 2)
        for window in ([13, 21, 40, 51], [16, 32, 32, 32], [3, 5, 20, 30], [1, 17, 69, 73])
    ],
    call("DecodeGif", encoded("GIF", "P", save_all=True, disposal=2, transparency=100)),
    call("DecodeWebP", encoded("WEBP", save_all=True)),
    call("DecodeJpeg", encoded("JPEG", keep_rgb=True)),
    call("ExtractJpegShape", JPEG),
    *[
        call("DecodePng", png, channels=channels)
        for png in [
            *[encoded("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
            *[encoded("PNG", mode, transparency=100) for mode in ("L", "P")],
        ]
        for channels in (0, 1, 3, 4)
    ],
    *[
        call("DecodeBmp", encoded("BMP", m), channels=c)
        for m in ("L", "RGB", "RGBA")
        for c in (0, 3, 4)
    ],
    *[call("DecodeGif", data) for data in (GIF, ANIMATION, PNG, encoded("GIF", transparency=3))],
    *[call("DecodeWebP", encoded("WEBP", mode, lossless=True)) for mode in ("RGB", "RGBA")],
    *[call(op, data) for op in ("DecodeJpeg", "DecodePng") for data in (JPEG, PNG, GIF)],
    *[
        call("DecodeImage", data, dtype=dtype, expand_animations=expand)
        for data in (JPEG, PNG, BMP, ANIMATION)
        for dtype, expand in [("uint8", True), ("uint16", False), ("float32", False)]
    ],
    *[call("DecodeImage", encoded("WEBP"), expand_animations=on) for on in (False, True)],
)
def test_decoding(op, inputs, attrs):
    check_decoding(op, *inputs, **attrs)


@pytest.mark.parametrize("stored", [1, 3, 4])
@pytest.mark.parametrize("channels", [0, 1, 3])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_16_bit_png(tf, stored, channels, dtype):
    png = tf.io.encode_png(noise(5, 6, stored, dtype=np.uint16)).numpy()
    check_op("DecodePng", png, channels=channels, dtype=dtype)


@pytest.mark.parametrize(
    "chunk", [b"sRGB\0", *(b"gAMA" + struct.pack(">I", g) for g in (45455, 70000, 98000))]
)
@pytest.mark.parametrize(
    ("stored", "dtype"), [("uint8", "uint8"), ("uint16", "uint16"), ("uint16", "uint8")]
)
def test_gray_is_mixed_by_the_files_gamma(tf, chunk, stored, dtype):
    colors = noise(20, 20, 3, dtype=stored)
    colors[0] = colors[0, :, :1]
    png = tf.io.encode_png(colors).numpy()
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    check_op("DecodePng", png[:33] + framed + png[33:], channels=1, dtype=dtype)


@table(
    *[call("EncodePng", noise(2, 5, 6, channels)) for channels in (1, 2, 3, 4)],
    call("EncodePng", noise(5, 6, 1, dtype=np.uint16), compression=9),
    call("EncodeJpeg", noise(19, 27, 3)),
    call("EncodeJpeg", noise(19, 27, 3), quality=40, chroma_downsampling=False, progressive=True),
    call("EncodeJpegVariableQuality", noise(19, 27, 1), 70),
)
def test_encoded_files_hold_the_same_pixels(tf, op, inputs, attrs):
    encoding = OpCall(op, *inputs, **attrs)
    (ours,), (theirs,) = encoding.in_tfhost(), encoding.in_tensorflow()
    check_shape_rule(encoding, [theirs])
    for files in zip(ours.flat, theirs.flat, strict=True):
        np.testing.assert_array_equal(*[tf.io.decode_png(file, dtype="uint16") for file in files])


def test_a_truncated_jpeg_is_recovered_on_request():
    cut = encoded("JPEG", size=(70, 90)).item()[:-900]
    check_invalid("DecodeJpeg", cut)
    decoding = OpCall("DecodeJpeg", cut, try_recover_truncated=True)
    (ours,), (theirs,) = decoding.in_tfhost(), decoding.in_tensorflow()
    np.testing.assert_array_equal(ours[:47], theirs[:47])
    assert ours.shape == theirs.shape and (ours[-1] == 128).all()


def test_a_decompression_bomb_is_refused():
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + PNG.item()[24:29]
    bomb = PNG.item()[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG.item()[33:]
    with pytest.raises(errors.ResourceExhaustedError, match="2,500,000,000 pixels"):
        OpCall("DecodePng", bomb).in_tfhost()


def test_without_pillow_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.PngImagePlugin", None)
    with pytest.raises(errors.FailedPreconditionError, match=r"tfhost\[images\]"):
        OpCall("DecodePng", PNG).in_tfhost()


@pytest.mark.parametrize(("samples", "channels"), [(-1, -1), (5, 1), (40, 3)])
def test_wav(tf, samples, channels):
    wav = tf.audio.encode_wav(sample(20, 2) / 4, 8000).numpy()
    check_op("DecodeWav", wav, desired_samples=samples, desired_channels=channels)
    check_invalid("DecodeWav", wav[:-8])


@table(
    call("AudioSpectrogram", sample(300, 2), window_size=100, stride=30),
    call("AudioSpectrogram", sample(300, 1), window_size=64, stride=90, magnitude_squared=True),
    call("AudioSpectrogram", sample(10, 1), window_size=64, stride=8),
    call("EncodeWav", sample(20, 2), 8000),
    call("Mfcc", sample(2, 3, 257) ** 2, 16000),
    call(
        "Mfcc", sample(1, 2, 65) ** 2, 8000, filterbank_channel_count=10, dct_coefficient_count=10
    ),
    call("Mfcc", sample(1, 2, 129) ** 2, 44100, lower_frequency_limit=300.0),
)
def test_audio_features(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@table(
    call("DecodeImage", b"plain text"),
    call("DecodeImage", [PNG.item()]),
    call("DecodeJpeg", JPEG.item()[:-200]),
    call("DecodeJpeg", JPEG, ratio=3),
    call("DecodeJpeg", BMP),
    call("DecodePng", PNG.item()[:100]),
    call("DecodePng", PNG, channels=2),
    call("DecodePng", ANIMATION),
    call("DecodeBmp", BMP.item()[:100]),
    call("EncodeJpeg", noise(4, 4, 2)),
    call("DecodeWav", b"RIFF"),
    call("AudioSpectrogram", sample(30), window_size=8, stride=2),
    call("Mfcc", sample(1, 2, 65) ** 2, 8000, dct_coefficient_count=50),
)
def test_invalid(op, inputs, attrs):
    check_invalid(op, *inputs, **attrs)
