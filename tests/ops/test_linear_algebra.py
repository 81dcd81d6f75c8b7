import itertools

import numpy as np
import pytest

from support.operands import check_each_type, sample
from support.oracle import OpCall, assert_matches, check_invalid, check_op, check_shape_rule

FLAG_PAIRS = list(itertools.product([False, True], repeat=2))
EXACT = ["float32", "float64", "complex64", "complex128"]


def well_conditioned(*batch, dtype="float32"):
    return (sample(*batch, 3, 3, dtype=dtype) + 4 * np.eye(3)).astype(dtype)


@pytest.mark.parametrize(("first", "second"), FLAG_PAIRS)
def test_matmul(first, second):
    a, b = (3, 2) if first else (2, 3), (4, 3) if second else (3, 4)
    flags = {"transpose_a": first, "transpose_b": second}
    check_each_type("MatMul", lambda t: [sample(*a, dtype=t), sample(*b, dtype=t)], **flags)
    for op, batches in [
        ("BatchMatMul", [(2,), (2,)]),
        ("BatchMatMulV2", [(2, 1), (5,)]),
        ("BatchMatMulV2", [(2, 5), ()]),
    ]:
        x, y = (*batches[0], *a), (*batches[1], *b)
        check_each_type(
            op,
            lambda t, x=x, y=y: [sample(*x, dtype=t), sample(*y, dtype=t)],
            among=["float32", "bfloat16", "int32", "complex64"],
            adj_x=first,
            adj_y=second,
        )


def test_matmul_edge_cases():
    check_op("MatMul", sample(2, 0), sample(0, 3))
    check_op("SparseMatMul", sample(3, 2), sample(3, 4), transpose_a=True, a_is_sparse=True)
    check_op("MatMul", [[np.nan, 1.0], [np.inf, 0.0]], [[0.0, 1.0], [1.0, 1.0]])
    check_op("BatchMatMulV2", sample(0, 2, 3), sample(3, 4))
    check_op("BatchMatMulV3", sample(2, 2, 3), sample(3, 4), Tout="float32")
    large = np.full((1, 2, 2), 100, np.int8)
    check_op("BatchMatMulV3", large, large, Tout="int32")
    check_invalid("MatMul", sample(2, 3), sample(2, 3), match="cannot be multiplied")
    check_invalid("MatMul", sample(3), sample(3, 2))
    check_invalid("BatchMatMul", sample(1, 2, 2), sample(3, 2, 2))
    check_invalid("BatchMatMulV2", sample(2, 2, 2), sample(3, 2, 2))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(2, 3), (3, 4)]),
        ("abc,cde->abde", [(2, 3, 4), (4, 2, 5)]),
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij,...jk->...ki", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...,i->...", [(3, 2, 2), (3,)]),
        ("i,j->ji", [(2,), (3,)]),
        ("i,i->", [(3,), (3,)]),
        (",->", [(), ()]),
        ("iij,kl->ik", [(2, 2, 3), (4, 5)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
        ("ii->", [(3, 3)]),
        ("ijk->kj", [(2, 3, 4)]),
        ("ij->jii", [(2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    check_each_type(
        "Einsum",
        lambda dtype: [[sample(*shape, dtype=dtype) for shape in shapes]],
        among=["float32", "float16", "int32", "complex128"],
        equation=equation,
    )


@pytest.mark.parametrize("equation", ["ij,jk", "ij,ik->jk", "i,jk->k", "...j,jk->k"])
def test_invalid_einsum(equation):
    check_invalid("Einsum", [sample(1, 3), sample(3, 4)], equation=equation)


def test_cross():
    check_op("Cross", sample(2, 3), sample(2, 3, salt=1))
    check_invalid("Cross", sample(2), sample(2))


@pytest.mark.parametrize("op", ["MatrixDeterminant", "LogMatrixDeterminant", "MatrixInverse"])
def test_square_matrices(op):
    check_each_type(op, lambda dtype: [well_conditioned(2, dtype=dtype)], among=EXACT)
    check_op(op, sample(2, 0, 0))
    check_op(op, sample(0, 2, 2))
    check_invalid(op, sample(2, 3), match="square")


@pytest.mark.parametrize("adjoint", [False, True])
def test_solving(adjoint):
    matrix, rhs = well_conditioned(2, dtype="complex64"), sample(2, 3, 4, dtype="complex64")
    check_op("MatrixInverse", matrix, adjoint=adjoint)
    check_op("MatrixSolve", matrix, rhs, adjoint=adjoint)
    check_op("MatrixTriangularSolve", matrix, rhs[0], adjoint=adjoint, lower=True)
    check_op("MatrixTriangularSolve", matrix, rhs, adjoint=adjoint, lower=False)
    check_invalid("MatrixInverse", np.zeros((2, 2), np.float32), adjoint=adjoint)


def test_factorisations():
    matrix = well_conditioned(2)
    check_op("Cholesky", matrix @ matrix.mT)
    # Where it fails, TensorFlow leaves the upper triangle uninitialised.
    failing = OpCall("Cholesky", np.stack([np.eye(2), -np.eye(2)]))
    assert_matches(failing.in_tfhost()[0], np.tril(failing.in_tensorflow()[0]))
    for shape, full in itertools.product([(2, 4, 3), (3, 4)], [False, True]):
        for call in (OpCall(op, sample(*shape), full_matrices=full) for op in ("Qr", "Svd")):
            assert_matches_up_to_sign(call)
    assert_matches_up_to_sign(OpCall("SelfAdjointEigV2", matrix @ matrix.mT))


def assert_matches_up_to_sign(call):
    results = call.in_tfhost()
    check_shape_rule(call, results)
    for ours, theirs in zip(results, call.in_tensorflow(), strict=True):
        assert_matches(np.abs(ours), np.abs(theirs))


@pytest.mark.parametrize("op", ["FFT", "IFFT", "FFT2D", "IFFT2D", "FFT3D", "IFFT3D"])
def test_complex_fft(op):
    check_op(op, sample(2, 3, 4, 6, dtype="complex64"))
    check_op(op, sample(3, 4, 5, dtype="complex128"), tolerance=1e-6)
    check_op(op, sample(0, 2, 2, 0, dtype="complex64"))
    check_invalid(op, sample(dtype="complex64"))


@pytest.mark.parametrize(
    ("forward", "inverse", "lengths"),
    [
        ("RFFT", "IRFFT", [8]),
        ("RFFT", "IRFFT", [5]),
        ("RFFT2D", "IRFFT2D", [4, 7]),
        ("RFFT3D", "IRFFT3D", [2, 5, 8]),
    ],
)
def test_real_fft(forward, inverse, lengths):
    (spectrum,) = check_op(forward, sample(3, 5, 8), lengths)
    check_op(forward, sample(3, 5, 8, dtype="float64"), lengths, Tcomplex="complex128")
    check_op(forward, sample(0, 3, 5, 8), lengths)
    check_op(inverse, spectrum, lengths)
    check_op(inverse, sample(3, 5, 8, dtype="complex128"), lengths, Treal="float64")
    check_invalid(forward, sample(3, 5, 4), lengths)
    check_invalid(inverse, sample(3, 5, 2, dtype="complex64"), lengths)
