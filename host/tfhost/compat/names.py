"""Every name that is offered, by TensorFlow's module. One set serves TF1 and TF2 programs."""

from __future__ import annotations

import logging
import re
from typing import Any

from tfhost import errors
from tfhost.compat.settings import Options, do_nothing


class Import(str):
    """Where a value is, as "module:name"."""


def _from(module: str, names: str, **renamed: str) -> dict[str, Any]:
    sources = {name: name for name in names.split()} | renamed
    return {name: Import(f"tfhost.{module}:{source}") for name, source in sources.items()}


def _ignored(names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), do_nothing)


_DTYPES = _from(
    "graph.dtypes",
    "DType as_dtype bfloat16 complex64 complex128 float16 float32 float64 int8 int16 int32 int64 "
    "qint8 qint16 qint32 quint8 quint16 resource string uint8 uint16 uint32 uint64 variant",
    bool="bool_",
    double="float64",
    half="float16",
)
_GRAPH_PROTOS = _from("graph.protos.graph_pb2", "AttrValue GraphDef NodeDef")
_EXAMPLE_PROTOS = _from(
    "graph.protos.example_pb2",
    "BytesList Example Feature FeatureList FeatureLists Features FloatList Int64List "
    "SequenceExample",
)
_GFILE = _from(
    "gfile",
    "GFile copy exists get_registered_schemes glob isdir join listdir makedirs mkdir remove "
    "rename rmtree stat walk",
)
_OLD_GFILE = _from(
    "gfile",
    "GFile",
    Copy="copy",
    DeleteRecursively="rmtree",
    Exists="exists",
    FastGFile="GFile",
    Glob="glob",
    IsDirectory="isdir",
    ListDirectory="listdir",
    MakeDirs="makedirs",
    MkDir="mkdir",
    Open="GFile",
    Remove="remove",
    Rename="rename",
    Stat="stat",
    Walk="walk",
)
_RECORDS = _from(
    "compat.records", "TFRecordCompressionType TFRecordOptions TFRecordWriter tf_record_iterator"
)
_READER = _from("compat.checkpoints", "", NewCheckpointReader="load_checkpoint")
_META_GRAPH_PROTOS = _from("graph.protos.model_pb2", "MetaGraphDef SignatureDef TensorInfo")
_VERSION = "2.22.0"
_TAGS = {"SERVING": "serve", "TRAINING": "train", "GPU": "gpu"}
_SIGNATURE_KEYS = {"DEFAULT_SERVING_SIGNATURE_DEF_KEY": "serving_default"}
_DEVICES = {
    **_from("compat.settings", "list_physical_devices"),
    **_from(
        "compat.settings",
        "",
        list_logical_devices="list_physical_devices",
        get_visible_devices="list_physical_devices",
    ),
    **_ignored("set_visible_devices"),
}
_ERRORS = {kind.__name__: kind for kind in errors.OpError.__subclasses__()}
_ERRORS["OpError"] = errors.OpError
_LOGGER = logging.getLogger("tensorflow")

_MODULES: dict[str, dict[str, Any]] = {
    "": {
        "__version__": _VERSION,
        "VERSION": _VERSION,
        "MetaGraphDef": _META_GRAPH_PROTOS["MetaGraphDef"],
        **_DTYPES,
        **_GRAPH_PROTOS,
        **_from("eager", "Tensor TensorSpec constant"),
        **_from("graph.specs", "TensorShape"),
        **_from("compat.models", "convert_to_tensor is_tensor"),
        **_from(
            "compat.graphs",
            "Graph Operation executing_eagerly get_collection get_default_graph "
            "global_variables_initializer import_graph_def placeholder reset_default_graph "
            "tables_initializer",
        ),
        **_from("compat.sessions", "InteractiveSession Session get_default_session"),
        **_from("compat.settings", "GraphKeys device"),
        **dict.fromkeys(("ConfigProto", "GPUOptions", "RunMetadata", "RunOptions"), Options),
        **_ignored(
            "disable_eager_execution disable_v2_behavior enable_eager_execution enable_v2_behavior "
            "disable_resource_variables enable_resource_variables set_random_seed"
        ),
        "newaxis": None,
        "get_logger": lambda: _LOGGER,
    },
    "autograph": _ignored("set_verbosity"),
    "compat": _from("compat.records", "as_bytes as_text", as_str="as_text"),
    "config": {
        **_DEVICES,
        **_ignored("run_functions_eagerly set_soft_device_placement"),
        **_ignored("set_logical_device_configuration"),
        "LogicalDeviceConfiguration": Options,
    },
    "config.experimental": {
        **_DEVICES,
        **_ignored("enable_op_determinism enable_tensor_float_32_execution set_memory_growth"),
        **_ignored("set_device_policy set_virtual_device_configuration"),
        "VirtualDeviceConfiguration": Options,
    },
    "config.optimizer": _ignored("set_experimental_options set_jit"),
    "config.threading": _ignored(
        "set_inter_op_parallelism_threads set_intra_op_parallelism_threads"
    ),
    "core.example.example_pb2": _EXAMPLE_PROTOS,
    "core.example.feature_pb2": _EXAMPLE_PROTOS,
    "core.framework.graph_pb2": _GRAPH_PROTOS,
    "core.protobuf.meta_graph_pb2": _META_GRAPH_PROTOS,
    "core.protobuf.saved_model_pb2": _from("graph.protos.model_pb2", "SavedModel"),
    "data": {**_from("compat.records", "TFRecordDataset"), "AUTOTUNE": -1},
    "debugging": _ignored("set_log_device_placement"),
    "dtypes": _DTYPES,
    "errors": _ERRORS,
    "gfile": _OLD_GFILE,
    "graph_util": _from("compat.graphs", "import_graph_def"),
    "io": _RECORDS,
    "io.gfile": _GFILE,
    "logging": {
        **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
        **{name: getattr(_LOGGER, name) for name in ("debug", "info", "warning", "error")},
        "warn": _LOGGER.warning,
        "fatal": _LOGGER.critical,
        "get_verbosity": _LOGGER.getEffectiveLevel,
        "set_verbosity": _LOGGER.setLevel,
    },
    "python.client.device_lib": _from(
        "compat.settings", "", list_local_devices="list_physical_devices"
    ),
    "python.framework.errors": _ERRORS,
    "python.framework.errors_impl": _ERRORS,
    "python.platform.gfile": _OLD_GFILE,
    "python.pywrap_tensorflow": _READER,
    "python.saved_model.signature_constants": _SIGNATURE_KEYS,
    "python.saved_model.tag_constants": _TAGS,
    "python.training.py_checkpoint_reader": _READER,
    "python_io": _RECORDS,
    # The seed is only for ops that are made later. Those of a loaded model have their own.
    "random": _ignored("set_random_seed set_seed"),
    "saved_model": {
        **_from("compat.models", "load", load_v2="load"),
        "LoadOptions": Options,
        **_TAGS,
        **_SIGNATURE_KEYS,
    },
    "saved_model.loader": _from("compat.savers", "", load="load_into_session"),
    "saved_model.signature_constants": _SIGNATURE_KEYS,
    "saved_model.tag_constants": _TAGS,
    "test": {
        **dict.fromkeys(("is_built_with_cuda", "is_gpu_available"), lambda *_, **__: False),
        "gpu_device_name": lambda: "",
    },
    "train": {
        **_EXAMPLE_PROTOS,
        **_from("compat.savers", "Saver import_meta_graph"),
        **_from(
            "compat.checkpoints",
            "get_checkpoint_state latest_checkpoint list_variables load_checkpoint load_variable",
        ),
        **_READER,
    },
    "version": {"VERSION": _VERSION},
}

# Programs that only run a model still import these, for annotations or for their training code.
_EMPTY_PACKAGES = ("estimator", "keras", "lite", "python")
# They import this one only for its ops, which tfhost has. The real one needs TensorFlow.
TEXT = "tensorflow_text"


def _path(module: str) -> str:
    return re.sub(r"^tensorflow\b(\.compat\.v[12]\b)*\.?", "", module)


def members(module: str) -> dict[str, Any]:
    """`module` is a full name, such as "tensorflow.compat.v1.train"."""
    return _MODULES.get(_path(module), {})


def is_module(name: str) -> bool:
    path = _path(name)
    if path.partition(".")[0] in _EMPTY_PACKAGES:
        return "._" not in path
    return path in (*_MODULES, TEXT) or any(known.startswith(f"{path}.") for known in _MODULES)
