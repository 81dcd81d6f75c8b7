"""Resizing, blocks, NMS and top-k, against the NumPy kernels."""

import numpy as np
import pytest

from support.differential import ints

pytestmark = pytest.mark.native

FILTERS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic")


def scalar(value):
    return np.array(value, np.float32)


def images(c, *types):
    shape = c.pick(0, 1, 1, 1, 2, 3), c.size(20), c.size(20), c.pick(1, 2, 3, 3, 4, 9, 16)
    dtype = c.pick("float32", "uint8", *types)
    return c.floats(*shape) if dtype == "float32" else c.random.integers(0, 99, shape).astype(dtype)


def size(c):
    return ints([0 if c.chance(0.02) else c.size(30) for _ in range(3 if c.chance(0.02) else 2)])


def placement(c):
    return c.pick({}, {"align_corners": True}, {"half_pixel_centers": True})


def test_nearest_neighbours_are_the_same(exact):
    c, valid = exact, 0
    for _ in range(150):
        x = images(c, "int64", "float16")
        valid += c.agree("ResizeNearestNeighbor", x, size(c), **placement(c))
    assert valid > 120


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeBicubic", "ResizeArea"])
def test_resizing(compare_once, op):
    c, valid = compare_once, 0
    for _ in range(120):
        attrs = {"align_corners": c.chance(0.5)} if op == "ResizeArea" else placement(c)
        tolerance = 0 if op == "ResizeBilinear" else 2e-5
        x = images(c)
        x = np.nan_to_num(x, posinf=9, neginf=-9) if op != "ResizeBilinear" else x
        valid += c.or_both_refuse(op, x, size(c), tolerance=tolerance, **attrs)
    assert valid > 100


def test_large_images_are_resized_on_several_threads(compare_once):
    c = compare_once
    for op in "ResizeBilinear", "ResizeBicubic", "ResizeArea", "ResizeNearestNeighbor":
        for sizes in (150, 130), (1, 3):
            c(op, c.floats(2, 90, 70, 3, special=0), ints(sizes), magnitude=1)


def test_scale_and_translate(compare_once):
    c, valid = compare_once, 0
    for _ in range(120):
        x, sizes = np.nan_to_num(images(c), posinf=9, neginf=-9), size(c)
        scale = scalar(sizes[:2] / x.shape[1:3] * c.pick(1, 1, 1, 0.7, -1))
        shift = scalar([c.pick(0, 0, 1.5, -4), 0])
        attrs = {"kernel_type": c.pick(*FILTERS, "mitchellcubic"), "antialias": c.chance(0.5)}
        valid += c.or_both_refuse("ScaleAndTranslate", x, sizes, scale, shift, magnitude=1, **attrs)
    assert valid > 70


def test_crop_and_resize(compare_once):
    c, valid = compare_once, 0
    for _ in range(120):
        x, count = images(c), c.int(0, 5)
        boxes = c.floats(count, 4, special=0.05) * scalar(0.4) + scalar(0.5)
        sources = ints(c.random.integers(0, max(len(x), 1) + c.chance(0.1), count))
        attrs = {"method": c.pick("bilinear", "nearest"), "extrapolation_value": 7.0}
        valid += c.or_both_refuse("CropAndResize", x, boxes, sources, size(c), **attrs)
    assert valid > 70


def numbered(c, *shape):
    dtype = c.pick("float32", "uint8", "int64", "complex128")
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def test_mirror_pad(exact):
    c, valid = exact, 0
    for _ in range(150):
        x = numbered(c, *c.shape(1, 4))
        margins = ints([[c.int(0, n - c.chance(0.9) * (n > 0)) for _ in "ab"] for n in x.shape])
        valid += c.agree("MirrorPad", x, margins, mode=c.pick("REFLECT", "SYMMETRIC"))
    assert 100 < valid < 150


def test_depth_and_space(exact):
    c, valid = exact, 0
    for _ in range(60):
        block, (batch, height, width, depth) = c.int(2, 4), c.shape(4, 4, high=5)
        off = c.chance(0.1)
        deep = numbered(c, batch, height, width, depth * block**2 + off)
        valid += c.agree("DepthToSpace", deep, block_size=block)
        wide = numbered(c, batch, height * block, width * block + off, depth)
        valid += c.agree("SpaceToDepth", wide, block_size=block)
    assert 90 < valid < 120


def test_batch_and_space(exact):
    c, valid = exact, 0
    for _ in range(100):
        x = numbered(c, *c.shape(2, 4))
        blocks = ints([c.int(1, 4) for _ in range(c.int(1, x.ndim - 1))])
        margins = ints(c.random.integers(0, 5, (len(blocks), 2)))
        margins[:, 1] += -(margins.sum(1) + x.shape[1 : 1 + len(blocks)]) % blocks + c.chance(0.1)
        if c.agree("SpaceToBatchND", x, blocks, margins):
            (x,) = c.reference("SpaceToBatchND", x, blocks, margins)
        valid += c.agree("BatchToSpaceND", x, blocks, margins + c.pick(0, 0, 0, 1))
    assert 60 < valid < 100


def tied_scores(c, *shape):
    return np.round(c.floats(*shape, special=0.3), c.pick(0, 1, 5))


def test_top_k(exact):
    c, valid = exact, 0
    for _ in range(200):
        x = tied_scores(c, *c.shape(0, 2, high=3), c.size(400))
        if c.chance(0.1):
            x[..., : c.int(0, 100)] = np.nan
        elif c.chance(0.2):
            x = ints(np.nan_to_num(x, posinf=0, neginf=0) * 100)
        k = c.pick(1, 5, c.int(-1, x.shape[-1] + 1), x.shape[-1])
        valid += c.agree("TopKV2", x, ints(k), index_type=c.pick("int32", "int64"))
    assert 150 < valid < 200
    assert c.agree("TopK", tied_scores(c, 40, 3000), k=7)


def boxes(c, *shape):
    return np.round(c.floats(*shape, 4) * scalar(0.4) + scalar(0.5), c.pick(1, 5))


def thresholds(c):
    return scalar(c.pick(0, 0.1, 0.3, 0.5, 0.5, 0.7, 1, 1.5)), scalar(c.pick(-np.inf, 0, 1))


def test_non_max_suppression(exact):
    c, valid = exact, 0
    for _ in range(150):
        count, version = c.pick(0, 1, 5, 40, 100), c.int(2, 5)
        inputs = boxes(c, count + c.chance(0.03)), tied_scores(c, count), ints(c.int(-1, 50))
        limits = (*thresholds(c), scalar(0))[: {2: 1, 5: 3}.get(version, 2)]
        attrs = {"pad_to_max_output_size": c.chance(0.5)} if version > 3 else {}
        valid += c.agree(f"NonMaxSuppressionV{version}", *inputs, *limits, **attrs)
    assert 100 < valid < 150


def test_soft_non_max_suppression(compare_once):
    c = compare_once
    for _ in range(30):
        scores = c.random.random(30, np.float32)
        limits = ints(c.int(1, 30)), scalar(0.5), scalar(c.pick(0, 0.3)), scalar(c.pick(0.1, 0.5))
        c("NonMaxSuppressionV5", boxes(c, 30), scores, *limits)


def test_combined_non_max_suppression(exact):
    c, valid = exact, 0
    for _ in range(100):
        batch, count, classes = c.int(0, 3), c.pick(0, 1, 9, 40), c.pick(1, 3, 20)
        corners = boxes(c, batch, count, c.pick(1, classes, classes, 3)) + scalar(0)
        limits = ints(c.int(0, 12)), ints(c.int(1, 60)), *thresholds(c)
        attrs = {"pad_per_class": c.chance(0.5), "clip_boxes": c.chance(0.5)}
        scores = tied_scores(c, batch, count, classes)
        valid += c.agree("CombinedNonMaxSuppression", corners, scores, *limits, **attrs)
    assert 50 < valid < 100
