"""Exports models as people do, and checks them against TensorFlow with Grappler off."""

import numpy as np

from support import needs
from support.oracle import as_array, assert_matches


def plain_session():
    v1 = needs.module("tensorflow").compat.v1
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=v1.Graph(), config=config)


def specs_of(inputs):
    """The batch axis is left open."""
    tf = needs.module("tensorflow")
    return [
        tf.TensorSpec((None, *x.shape[1:])[: x.ndim], x.dtype, key) for key, x in inputs.items()
    ]


def arrays(**inputs):
    return {key: as_array(value) for key, value in inputs.items()}


def export_function(folder, function, inputs, *, owned=(), jit_compile=False):
    """Saves a `tf.Module` whose signature is the function. `owned` are its variables and tables."""
    tf = needs.module("tensorflow")
    module = tf.Module()
    module.owned = list(owned)
    module.serve = tf.function(function, specs_of(inputs), jit_compile=jit_compile)
    tf.saved_model.save(module, str(folder), signatures=module.serve)
    return inputs


def export_keras(folder, model, inputs):
    specs = specs_of(inputs)
    model.export(str(folder), input_signature=specs if len(specs) == 1 else [specs], verbose=False)
    return inputs


def export_v1(folder, build, inputs):
    """Saves a TensorFlow 1 graph. `build` takes placeholders and gives a dict of tensors."""
    v1 = needs.module("tensorflow").compat.v1
    with plain_session() as session:
        v1.set_random_seed(0)
        v1.disable_control_flow_v2()
        try:
            feeds = {s.name: v1.placeholder(s.dtype, s.shape, s.name) for s in specs_of(inputs)}
            with v1.variable_scope("model", use_resource=False):
                outputs = build(**feeds)
        finally:
            v1.enable_control_flow_v2()
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), feeds, outputs, v1.tables_initializer())
    return inputs


def tensorflows_outputs(folder, inputs):
    v1 = needs.module("tensorflow").compat.v1
    with plain_session() as session:
        meta_graph = v1.saved_model.load(session, ["serve"], str(folder))
        signature = meta_graph.signature_def["serving_default"]
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        return session.run({key: info.name for key, info in signature.outputs.items()}, feeds)


def check_outputs(model, inputs, expected, tolerance=1e-4):
    actual = model.signatures["serving_default"](**inputs)
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert np.size(value), f"the output {key} is empty, which would prove nothing"
        assert_matches(actual[key], value, tolerance)


def check_export(host, folder, inputs, tolerance=1e-4):
    """With NumPy's kernels, with the native ones, and after optimizing and saving."""
    expected = tensorflows_outputs(folder, inputs)
    for native in (False, True):
        check_outputs(host.load_model(folder, native=native), inputs, expected, tolerance)
    optimized = folder.with_name(f"{folder.name}-optimized")
    host.save_graph(host.optimize(host.load_graph(folder)).graph, optimized)
    check_outputs(host.load_model(optimized), inputs, expected, tolerance)
