import numpy as np
import pytest

from support import needs
from support.operands import sample
from support.oracle import OpCall, check_shape_rule
from support.tracing import check_function
from tfhost import errors

X = sample(4, 5)


@pytest.mark.parametrize("starts", [[1, 2], [3, 9], [-2, 0]])
def test_dynamic_slices(tf, starts):
    xla = needs.module("tensorflow.compiler.tf2xla.python.xla")
    for call, function in [
        (OpCall("XlaDynamicSlice", X, starts, [2, 3]), xla.dynamic_slice),
        (OpCall("XlaDynamicUpdateSlice", X, sample(2, 3), starts), xla.dynamic_update_slice),
    ]:
        expected = tf.function(function, jit_compile=True)(*map(tf.constant, call.flat))
        np.testing.assert_array_equal(call.in_tfhost()[0], expected, strict=True)
        check_shape_rule(call, call.in_tfhost())


def test_an_update_must_fit():
    with pytest.raises(errors.InvalidArgumentError, match="does not fit"):
        OpCall("XlaDynamicUpdateSlice", X, sample(5, 1), [0, 0]).in_tfhost()


@pytest.fixture(scope="module")
def xla(tf):
    return needs.module("tensorflow.compiler.tf2xla.python.xla")


@pytest.fixture(scope="module")
def numbers(tf):
    return needs.module("tensorflow.compiler.xla.xla_data_pb2")


@pytest.fixture
def check(host, tf):
    """TensorFlow runs these ops only in a function that XLA compiles."""

    def check_compiled(function, *inputs):
        compiled = tf.function(function, jit_compile=True, autograph=False)
        check_function(host, compiled, *inputs)

    return check_compiled


def of_scalars(tf, function, *types):
    specs = [tf.TensorSpec([], dtype) for dtype in types or ["float32"] * 2]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def test_products(check, tf, xla, numbers):
    def products(x, filter):
        summed = numbers.DotDimensionNumbers(
            lhs_batch_dimensions=[1],
            rhs_batch_dimensions=[1],
            lhs_contracting_dimensions=[3, 0],
            rhs_contracting_dimensions=[3, 0],
        )
        layout = numbers.ConvolutionDimensionNumbers(
            input_feature_dimension=1,
            input_spatial_dimensions=[3, 2],
            kernel_input_feature_dimension=1,
            kernel_spatial_dimensions=[2, 3],
            output_batch_dimension=1,
            output_feature_dimension=3,
            output_spatial_dimensions=[0, 2],
        )
        small, same = tf.cast(x * 40, tf.int8), [[1, 1], [0, 1]]
        return [
            xla.dot_general(x, x[:, :, :3], summed),
            xla.dot_general(small, small, summed, preferred_element_type=tf.int32, use_v2=True),
            xla.conv(x, filter, [2, 1], same, [1, 1], [1, 2], layout),
            xla.conv(x, filter, [1, 1], [[-1, 2], [2, -2]], [2, 3], [1, 1], layout, use_v2=True),
            xla.conv(x, filter[:, :2], [1, 1], same, [1, 1], [1, 1], layout, 2),
            xla.conv(
                x, filter, [1, 1], same, [1, 1], [1, 1], layout, use_v2=True, batch_group_count=2
            ),
            xla.einsum(x[0], filter[:4, 0], "abc,ade->bcde"),
        ]

    check(products, sample(2, 4, 7, 8), sample(6, 4, 3, 2))


def test_indexing(check, tf, xla, numbers):
    add, second = of_scalars(tf, tf.add), of_scalars(tf, lambda _, new: new)

    def index(x, places):
        taking, putting = numbers.GatherDimensionNumbers, numbers.ScatterDimensionNumbers
        blocks = taking(offset_dims=[0, 2], collapsed_slice_dims=[1], start_index_map=[1, 0])
        blocks.index_vector_dim = 1
        rows = taking(offset_dims=[2, 3], collapsed_slice_dims=[0], start_index_map=[0])
        rows.index_vector_dim = 2
        back = putting(update_window_dims=[0, 2], inserted_window_dims=[1], index_vector_dim=1)
        back.scatter_dims_to_operand_dims[:] = [1, 0]
        taken = xla.gather(x, places, blocks, [2, 1, 3])
        return [
            taken,
            xla.gather(x, places, rows, [1, 5, 6]),
            xla.scatter(x, places, taken, add, back),
            xla.scatter(x, places[:2], -taken[:, :2], second, back),
            xla.pad(x, 7.0, [1, -2, 0], [-1, 3, 0], [2, 1, 0]),
            xla.gen_xla_ops.xla_broadcast_helper(x, x[:, 0], [0, 2]),
            xla.optimization_barrier(x, places),
            xla.reduce_precision(tf.exp(8 * x), 5, 3),
        ]

    check(index, sample(4, 5, 6), [[0, 1], [4, 2], [0, 1], [9, 0], [-1, 1], [0, 2], [1, 3]])


def test_reductions_and_sorts(check, tf, xla):
    def larger(a, i, b, j):
        is_first = (a > b) | (tf.equal(a, b) & (i < j))
        return tf.where(is_first, a, b), tf.where(is_first, i, j)

    add, most, at_least = (of_scalars(tf, f) for f in (tf.add, tf.maximum, tf.greater_equal))
    argmax = of_scalars(tf, larger, *["float32", "int32"] * 2)
    descending = of_scalars(tf, lambda a, b, *_: a > b, "float32", "float32", "int32", "int32")

    def reduce(x):
        ties, places = tf.round(x), tf.reshape(tf.range(tf.size(x)), x.shape)
        window = {"window_dimensions": [1, 3, 2], "window_strides": [1, 2, 2]}
        window["padding"] = [[0, 0], [1, 1], [0, 1]]
        pooled = xla.reduce_window(x, -np.inf, most, **window)
        spread = {"base_dilations": [1, 2, 1], "window_dilations": [1, 1, 3]}
        return [
            xla.reduce(x, 0.0, [0, 2], add),
            xla.reduce(x, -np.inf, [0, 1, 2], most),
            xla.variadic_reduce([ties, places], [-np.inf, 0], [1], argmax),
            pooled,
            xla.reduce_window(x, 0.0, add, **window, **spread),
            xla.select_and_scatter(
                x, **window, source=pooled, init_value=0.0, select=at_least, scatter=add
            ),
            xla.variadic_sort([ties, places], 1, descending, True),
            xla.sort(x),
            xla.key_value_sort(x, places),
        ]

    check(reduce, sample(3, 13, 7))
