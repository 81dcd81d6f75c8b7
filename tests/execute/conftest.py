import pytest


@pytest.fixture
def graph(tf):
    """A default graph that builds TF2's functional control flow."""
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def v1_graph(tf, graph):
    """A default graph that builds Switch, Merge and TensorArray nodes."""
    tf.compat.v1.disable_control_flow_v2()
    yield graph
    tf.compat.v1.enable_control_flow_v2()


@pytest.fixture(params=["graph", "v1_graph"])
def any_graph(request):
    return request.getfixturevalue(request.param)
