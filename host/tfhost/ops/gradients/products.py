"""Gradients of matrix products, linear algebra and Fourier transforms."""

from __future__ import annotations

from functools import partial

from tfhost.ops.gradients.helpers import conj, unbroadcast
from tfhost.ops.gradients.registry import Applied, Emitter, Tensor, gradient


@gradient("MatMul")
def matmul(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    a, b = (conj(ops, x) for x in op.inputs)
    ta, tb = op.attrs["transpose_a"], op.attrs["transpose_b"]

    def product(x: Tensor, tx: bool, y: Tensor, ty: bool) -> Tensor:
        return ops.MatMul(x, y, transpose_a=tx, transpose_b=ty)

    return op.each(
        lambda: product(b, tb, g, True) if ta else product(g, False, b, not tb),
        lambda: product(g, True, a, ta) if tb else product(a, not ta, g, False),
    )


@gradient("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    a, b = op.inputs
    ta, tb = op.attrs["adj_x"], op.attrs["adj_y"]

    def product(x: Tensor, tx: bool, y: Tensor, ty: bool) -> Tensor:
        return ops.BatchMatMulV2(x, y, adj_x=tx, adj_y=ty)

    return op.each(
        lambda: unbroadcast(
            ops, product(b, tb, g, True) if ta else product(g, False, b, not tb), a
        ),
        lambda: unbroadcast(
            ops, product(g, True, a, ta) if tb else product(a, not ta, g, False), b
        ),
    )


@gradient("Einsum")
def einsum(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    equation = op.attrs["equation"].replace(" ", "")
    left, _, output = equation.partition("->")
    dots = "..." if "..." in output else ""
    # An ellipsis that the output lacks can only stand for no axes.
    left = left.replace("...", dots)
    terms = left.split(",")

    def of_operand(index: int) -> Tensor:
        x, term = op.inputs[index], terms[index]
        others = [conj(ops, y) for position, y in enumerate(op.inputs) if position != index]
        source = ",".join([output, *terms[:index], *terms[index + 1 :]])
        letters = dict.fromkeys(term.replace("...", ""))
        kept = "".join(letter for letter in letters if letter in source)
        result = ops.Einsum([g, *others], equation=f"{source}->{dots}{kept}")
        kept_term = f"...{kept}" if "..." in term else kept
        if dots:
            result = unbroadcast(ops, result, ops.Einsum([x], equation=f"{term}->{kept_term}"))
        if len(kept) < len(letters):
            # The axes that only this operand has were summed, so the gradient repeats along them.
            return ops.Einsum([result, ops.OnesLike(x)], equation=f"{kept_term},{term}->{term}")
        return (
            result if kept_term == term else ops.Einsum([result], equation=f"{kept_term}->{term}")
        )

    return op.each(*(partial(of_operand, index) for index in range(len(terms))))


@gradient("MatrixInverse")
def inverse(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    y = op.outputs[0]
    if op.attrs["adjoint"]:
        return -ops.BatchMatMulV2(y, ops.BatchMatMulV2(g, y, adj_x=True))
    return -ops.BatchMatMulV2(y, ops.BatchMatMulV2(g, y, adj_y=True), adj_x=True)


@gradient("MatrixDeterminant")
def determinant(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    scale = g * conj(ops, op.outputs[0])
    return scale[..., None, None] * ops.MatrixInverse(op.inputs[0], adjoint=True)


@gradient("MatrixSolve")
def solve(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    (matrix, rhs), x, adjoint = op.inputs, op.outputs[0], op.attrs["adjoint"]
    of_rhs = ops.MatrixSolve(matrix, g, adjoint=not adjoint)
    factors = (x, of_rhs) if adjoint else (of_rhs, x)
    of_matrix = -ops.BatchMatMulV2(*factors, adj_y=True)
    return [unbroadcast(ops, of_matrix, matrix), unbroadcast(ops, of_rhs, rhs)]


@gradient("SparseTensorDenseMatMul")
def sparse_matmul(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    indices, values, shape, b = op.inputs
    ta, tb = op.attrs["adjoint_a"], op.attrs["adjoint_b"]

    def adjoint(x: Tensor) -> Tensor:
        return conj(ops, ops.Transpose(x, [1, 0]))

    def of_values() -> Tensor:
        rows = ops.GatherV2(g, indices[:, int(ta)], 0)
        factors = ops.GatherV2(adjoint(b) if tb else b, indices[:, int(not ta)], 0)
        total = ops.Sum(rows * conj(ops, factors), 1)
        return conj(ops, total) if ta else total

    def of_dense() -> Tensor:
        product = ops.SparseTensorDenseMatMul(indices, values, shape, g, adjoint_a=not ta)
        return adjoint(product) if tb else product

    return op.each(None, of_values, None, of_dense)


@gradient("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def fourier(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    """The transform's matrix is symmetric, so its adjoint is its conjugate."""
    return ops.Conj(getattr(ops, op.type)(ops.Conj(g)))


@gradient("RFFT")
def real_fourier(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    x, length = op.inputs[0], op.inputs[1][0]
    signal = ops.FFT(ops.Conj(_padded_to(ops, g, length)))
    return _padded_to(ops, ops.Real(signal, Tout=x.dtype), ops.Shape(x)[-1])


def _padded_to(ops: Emitter, x: Tensor, length: Tensor) -> Tensor:
    shape = ops.Shape(x)
    zeros = ops.Fill(ops.ConcatV2([shape[:-1], [length - shape[-1]]], 0), 0, T=x.dtype)
    return ops.ConcatV2([x, zeros], -1)
