"""Resizing, sampling, colours and non-max suppression."""

import numpy as np
import pytest

from support.op_tables import call, table, typed
from support.operands import FLOATS, sample
from support.oracle import OpCall, check_invalid, check_op
from tfhost import errors

IMAGE = sample(2, 7, 10, 3)
WITH_NAN = np.where(IMAGE > 2, np.nan, IMAGE)
SIZES = [[7, 10], [14, 25], [3, 4], [1, 1], [21, 5]]
MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
RESIZES = ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic"]
FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle"]
FILTERS += ["keyscubic", "mitchellcubic"]


@table(
    *[call(op, IMAGE, size, **mode) for op in RESIZES for size in SIZES for mode in MODES],
    call("ResizeArea", IMAGE[:, :1], [3, 4], align_corners=True),
    *[call("ResizeArea", IMAGE, size, **mode) for size in SIZES for mode in MODES[:2]],
    *[
        call(op, x, [5, 4])
        for op in [*RESIZES, "ResizeArea"]
        for x in [
            *(sample(1, 3, 6, 2, dtype=t) for t in [*FLOATS, "uint8"]),
            IMAGE[:0],
            WITH_NAN,
        ]
    ],
    *[
        call("ScaleAndTranslate", IMAGE, [12, 4], [1.7, 0.4], shift, kernel_type=name, antialias=on)
        for name in FILTERS
        for shift, on in [([0.0, 0.0], True), ([2.5, -0.7], False)]
    ],
    *[
        call(op, sample(2, 9, 4, 3), like, **mode)
        for op, like in [
            ("ResizeBilinearGrad", IMAGE),
            ("ResizeBicubicGrad", IMAGE),
            ("ResizeNearestNeighborGrad", [7, 10]),
        ]
        for mode in MODES
    ],
)
def test_resizing(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


def test_a_huge_size_is_refused():
    with pytest.raises(errors.ResourceExhaustedError):
        OpCall("ResizeBilinear", IMAGE, [10**6, 10**6]).in_tfhost()


CROPS = [[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.25], [-0.3, 0.5, 0.5, 1.4]]
TRANSFORMS = [[0.9, 0.4, -14.2, -0.3, 1.1, 9.4, 0, 0], [3, 0, 1.3, 0, -2, 0.1, 0.01, 0.02]]
PATCHES = {"ksizes": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
COLORS = np.concatenate([abs(IMAGE[0]) % 1, np.zeros((1, 10, 3)), np.ones((1, 10, 3))], dtype="f")


@table(
    *[
        call("CropAndResize", x, CROPS, [1, 0, 1], size, method=method, extrapolation_value=7.0)
        for x in (IMAGE, sample(2, 4, 4, 1, dtype="uint8"))
        for size in ([4, 6], [1, 1])
        for method in ("bilinear", "nearest")
    ],
    call("CropAndResize", IMAGE, sample(0, 4), np.int32([]), [2, 2]),
    call("CropAndResize", IMAGE, abs(sample(200, 4)), np.arange(200, dtype="i") % 2, [24, 24]),
    *[
        call("ExtractImagePatches", x, padding=padding, **PATCHES)
        for x in (IMAGE, IMAGE[:0], typed(IMAGE, "int8"))
        for padding in ("SAME", "VALID")
    ],
    call(
        "ExtractVolumePatches",
        sample(1, 3, 4, 5, 2),
        ksizes=[1, 2, 2, 3, 1],
        strides=[1, 1, 2, 2, 1],
        padding="SAME",
    ),
    *[
        call(
            "ImageProjectiveTransformV3",
            IMAGE,
            TRANSFORMS,
            [9, 8],
            0.5,
            interpolation=i,
            fill_mode=f,
        )
        for i in ("NEAREST", "BILINEAR")
        for f in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    ],
    call(
        "ImageProjectiveTransformV2",
        sample(2, 5, 5, 1, dtype="uint8"),
        TRANSFORMS[1:],
        [4, 4],
        interpolation="BILINEAR",
    ),
    *[
        call(op, typed(COLORS, t))
        for op in ("RGBToHSV", "HSVToRGB")
        for t in ("float32", "float64")
    ],
    *[call("AdjustHue", x, delta) for x in (COLORS, IMAGE) for delta in (0.3, -0.9)],
    *[call("AdjustSaturation", COLORS, scale) for scale in (0.3, 2.5)],
    *[call("AdjustContrastv2", x, 1.7) for x in (IMAGE, IMAGE[:0])],
)
def test_sampling_and_colors(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


def boxes(*shape):
    corners = abs(sample(*shape, 2)) / 2
    return np.concatenate([corners, corners + sample(*shape, 2, salt=1) / 2], -1)


BOXES, SCORES = boxes(60), sample(60).round(1)
TWINS = [[0.0, 0, 1, 1], [0, 0, 1, 0.5], [0, 0, 0, 0], [0, 0, 0, 0]], [3.0, 2, 1, np.nan]


@table(
    call("NonMaxSuppression", BOXES, SCORES, 50, iou_threshold=0.2),
    *[call("NonMaxSuppressionV2", BOXES, SCORES, size, 0.1) for size in (0, 5, 100)],
    *[call("NonMaxSuppressionV2", *TWINS, 4, threshold) for threshold in (0.0, 0.5, 1.0)],
    call("NonMaxSuppressionV2", boxes(2000), sample(2000), 900, 0.1),
    call("NonMaxSuppressionV3", BOXES, SCORES, 50, 0.3, 0.5),
    call("NonMaxSuppressionV3", BOXES[:0], SCORES[:0], 50, 0.3, 0.5),
    call("NonMaxSuppressionV3", *map(np.float16, TWINS), 4, 0.4, 0.0),
    *[
        call("NonMaxSuppressionV4", BOXES, SCORES, 40, 0.2, 0.0, pad_to_max_output_size=p)
        for p in (False, True)
    ],
    *[
        call(
            "NonMaxSuppressionV5",
            BOXES,
            sample(60),
            50,
            0.2,
            floor,
            sigma,
            pad_to_max_output_size=pad,
        )
        for floor, sigma, pad in [(0.0, 0.0, True), (0.1, 0.05, True), (-1.0, 0.5, False)]
    ],
    call("NonMaxSuppressionWithOverlaps", sample(60, 60), SCORES, 20, 1.0, -0.5),
    *[
        call(
            "CombinedNonMaxSuppression",
            boxes(2, 30, q),
            sample(2, 30, 3),
            4,
            total,
            0.2,
            floor,
            pad_per_class=pad,
            clip_boxes=pad,
        )
        for q, total, floor in [(1, 7, 0.0), (3, 20, 1.2)]
        for pad in (False, True)
    ],
)
def test_suppression(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@table(
    *[call(op, IMAGE, [0, 3]) for op in [*RESIZES, "ResizeArea"]],
    call("ResizeBilinear", IMAGE[0], [2, 2]),
    call("ResizeBilinear", IMAGE[:, :0], [2, 2]),
    call("ResizeBilinear", IMAGE, [2, 2], align_corners=True, half_pixel_centers=True),
    call("ScaleAndTranslate", IMAGE, [2, 2], [0.0, 1.0], [0.0, 0.0]),
    call("CropAndResize", IMAGE, CROPS, [0, -1, 0], [2, 2], match="box_ind"),
    call("CropAndResize", IMAGE, [[0, 0, np.nan, 1]], [0], [2, 2], match="finite"),
    call("ExtractImagePatches", IMAGE[0], padding="SAME", **PATCHES),
    call("ImageProjectiveTransformV2", IMAGE, sample(3, 8), [2, 2], interpolation="NEAREST"),
    call("RGBToHSV", sample(2, 4)),
    call("AdjustHue", sample(2, 3), 0.1),
    call("NonMaxSuppressionV2", BOXES, SCORES, 5, 1.5),
    call("NonMaxSuppressionV3", BOXES, SCORES[1:], 5, 0.5, 0.0),
    call("NonMaxSuppressionV4", BOXES[:, :3], SCORES, 5, 0.5, 0.0),
    call("NonMaxSuppressionV5", BOXES, SCORES, 5, 0.5, 0.0, -1.0),
    call("CombinedNonMaxSuppression", boxes(2, 5, 2), sample(2, 5, 3), 4, 4, 0.5, 0.0),
)
def test_invalid(op, inputs, attrs):
    check_invalid(op, *inputs, **attrs)
