"""The public Python names. To make something public, export it or add it to a table here."""

import enum
import importlib
import inspect

import tfhost
from support.needs import ROOT

# The modules that the manual shows, and their public names. None means those in `__all__`, or
# without one, those that the module defines.
MODULES = {
    "tfhost": None,
    "tfhost.cluster": None,
    "tfhost.compat": None,
    "tfhost.errors": None,
    "tfhost.gfile": None,
    "tfhost.tfrecord": None,
    "tfhost.optimize": "Pass PassContext RulePass",
    "tfhost.rewrite": "constant one_of op rule",
    "tfhost.tensorflow": None,
}

# The members of objects that users are handed. Their constructors and homes are internal.
HANDED_OUT = {
    "AsyncQueue": "cancel wait",
    "CacheStats": "bytes_fetched bytes_held bytes_read evictions hits misses",
    "Cluster": "__enter__ close devices variable",
    "ConcreteFunction": "__call__ function_def graph name structured_outputs",
    "Decision": "action node op reason",
    "Event": "end is_native node op start",
    "DType": "as_numpy_dtype is_complex is_floating is_integer name",
    "FileStatistics": "is_directory length mtime_nsec",
    "Graph": "edit functions nodes",
    "GraphEditor": "add constant finish redirect remove update",
    "HostFileSystem": "cache_stats configure_cache get_options invalidate_cache"
    " register_with_fsspec set_options",
    "Model": "graph run session signatures variable_value",
    "Node": "attrs controls device inputs name op output",
    "Operation": "name output_dtypes run",
    "OptimizeResult": "graph report",
    "PassContext": "feeds fetches preserved targets",
    "Profile": "chrome_trace decisions events numpy_share results seconds_by_op",
    "Ref": "node port",
    "Report": "to_html verified warnings",
    "Session": "__enter__ close graph profile run",
    "ShapeAttr": "dims",
    "Signature": "__call__ inputs outputs profile",
    "Site": "constant emit emit_like root static",
    "Static": "dtype shape",
    "Tensor": "__array__ __dlpack__ __getitem__ device dtype numpy shape",
    "TensorInfo": "dtype shape",
    "TensorShape": "as_list rank",
    "TracedFunction": "__call__ get_concrete_function input_signature python_function",
}

# A class that users construct is public with all its members, but for these.
INTERNAL = {
    "tfhost.Device.is_local",
    "tfhost.Variable.handle",
    "tfhost.errors.Error.within",
    "tfhost.errors.from_code",
}

_PROTOCOLS = ("__call__", "__enter__", "__getitem__", "__iter__")


def surface():
    objects = samples()
    found = {f"tfhost.{name}": "" for name in ("bool", "__version__") if hasattr(tfhost, name)}
    for path, listed in MODULES.items():
        module = importlib.import_module(path)
        found[path] = ""
        for name in listed.split() if listed else _exports(module):
            if hasattr(module, name):
                found |= _describe(f"{path}.{name}", getattr(module, name), objects.get(name))
    for label, members in HANDED_OUT.items():
        found |= _members(label, objects[label], members.split())
        found |= _bases(label, class_of(objects[label]))
    return {name: found[name] for name in sorted(found.keys() - INTERNAL)}


def _exports(module):
    if hasattr(module, "__all__"):
        return module.__all__
    defined = [n for n, v in vars(module).items() if inspect.isclass(v) or inspect.isfunction(v)]
    return [n for n in defined if n[0] != "_" and getattr(module, n).__module__ == module.__name__]


def _describe(path, value, sample):
    if inspect.isroutine(value):
        return {path: _signature(value)}
    if not inspect.isclass(value) or path.rpartition(".")[2] in HANDED_OUT:
        return {path: ""}
    if issubclass(value, enum.Enum):
        return {path: ""} | {f"{path}.{each.name}": str(each.value) for each in value}
    return {path: ""} | _describe_class(path, value if sample is None else sample)


def _describe_class(path, sample):
    """`sample` is the class, or an instance, which also shows what `__init__` sets."""
    cls = class_of(sample)
    names = set() if sample is cls else set(getattr(sample, "__dict__", ()))
    for base in cls.__mro__:
        # What a public base has is recorded there.
        if base is cls or not (_public_name(base) or base.__module__ in ("builtins", "typing")):
            names |= vars(base).keys()
    names = [name for name in names if name[0] != "_" or name in _PROTOCOLS]
    if inspect.isfunction(cls.__init__) and not getattr(cls, "_is_protocol", False):
        names.append("__init__")
    return _members(path, sample, names) | _bases(path, cls)


def _members(path, sample, names):
    cls, found = class_of(sample), {}
    for name in names:
        if hasattr(cls, name) or hasattr(sample, name):
            member = getattr(cls, name, None)
            is_bound = inspect.isfunction(inspect.getattr_static(cls, name, None))
            is_function = inspect.isfunction(member) or inspect.ismethod(member)
            text = _signature(member, skip=is_bound) if is_function else ""
            if isinstance(member, enum.Enum):
                text = member.name
            is_abstract = getattr(member, "__isabstractmethod__", False)
            found[f"{path}.{name}"] = f"required {text}" if is_abstract else text
    return found


def _bases(path, cls):
    return {f"{path} is a {name}": "" for name in map(_public_name, cls.__mro__[1:]) if name}


def _public_name(cls):
    name = cls.__name__
    if getattr(tfhost.errors, name, None) is cls or cls is tfhost.Device:
        return name
    is_foreign = cls.__module__ in ("builtins", "fsspec.spec")
    return name if is_foreign and name not in ("object", "BaseException") else None


def class_of(sample):
    return sample if inspect.isclass(sample) else type(sample)


class _Source(str):
    __repr__ = str.__str__


def _signature(function, skip=0):
    """Without annotations, which name internal types."""
    parameters = []
    for each in list(inspect.signature(function).parameters.values())[skip:]:
        default = each.default
        if isinstance(default, type(tfhost.float32)):
            default = _Source(default.name)
        elif default is not each.empty and not isinstance(
            default, str | int | float | tuple | None
        ):
            default = _Source("...")
        parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters))


def samples():
    """An object of each kind, got as a user gets it, so that its class may live anywhere."""
    from tfhost.cluster.connection import Cluster  # An instance would need a scheduler.
    from tfhost.optimize import RulePass
    from tfhost.rewrite import op, rule

    found = {"Cluster": Cluster}

    @rule(op("Softmax", "x"))
    def look(site, x):
        found.update(Site=site, Static=site.static(x), Node=site.root, Ref=x)

    class Looking:
        name = "looking"

        def run(self, graph, context):
            found["PassContext"] = context

    class Recording(tfhost.Device):
        name = "recording"

        def execute(self, operation, inputs):
            found["Operation"] = operation
            return operation.run(inputs)

        def from_host(self, value):
            return value

        to_host = from_host

    host = tfhost.Host()
    path = ROOT / "examples/digits/model.pb"
    graph = host.load_graph(path)
    rules = RulePass("look", [look])
    result = host.optimize(graph, passes=[rules, Looking()], verify=False)
    host.save_graph(graph, "ram://public-surface")
    model = host.load_model("ram://public-surface", native=False)
    host.fs.rm("ram://public-surface", recursive=True)
    signature = model.signatures["serving_default"]
    profile = host.session(graph).profile("digit", {"pixels": [[[0] * 8] * 8]})
    tensor = tfhost.constant([1.0])
    traced = tfhost.function(lambda x: x)
    with tfhost.device(Recording()):
        tfhost.raw_ops.Exp(x=tensor)
    with tfhost.async_scope() as queue:
        found["AsyncQueue"] = queue
    return found | {
        "CacheStats": host.fs.cache_stats(),
        "ConcreteFunction": traced.get_concrete_function(tensor),
        "DType": tensor.dtype,
        "Decision": profile.decisions[0],
        "Event": profile.events[0],
        "Profile": profile,
        "FileStatistics": tfhost.gfile.stat(path),
        "Graph": graph,
        "GraphEditor": graph.edit(),
        "HostFileSystem": host.fs,
        "Model": model,
        "OptimizeResult": result,
        "ParallelDevice": tfhost.ParallelDevice(["CPU:0", "CPU:1"]),
        "Report": result.report,
        "RulePass": rules,
        "Session": model.session,
        "ShapeAttr": graph.nodes["pixels"].attrs["shape"],
        "Signature": signature,
        "Tensor": tensor,
        "TensorInfo": signature.inputs["pixels"],
        "TensorShape": tensor.shape,
        "TensorSpec": tfhost.TensorSpec([1]),
        "TracedFunction": traced,
        "Variable": tfhost.Variable(1.0),
    }
