"""The whole job: settle the interface, run the passes, verify the result, and report."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tfhost.collector import collector_paused
from tfhost.errors import InvalidArgumentError, TfhostWarning
from tfhost.fs import uri as uris
from tfhost.graph import Graph, Ref, traits
from tfhost.graph.interface import batches_used, is_for_training
from tfhost.graph.locate import saved_model_checkpoint
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef
from tfhost.graph.restoring import as_in_file
from tfhost.graph.tensors import Shape
from tfhost.graph.traversal import op_names, topological_order
from tfhost.ops.core.inference import infer
from tfhost.optimize import boundary, repair
from tfhost.optimize.cuts import apply_cuts
from tfhost.optimize.export.contents import can_keep_objects
from tfhost.optimize.export.endpoints import Endpoints, add_endpoints
from tfhost.optimize.export.record import Optimized
from tfhost.optimize.manager import Manager, UnportablePluginError
from tfhost.optimize.passes import prune
from tfhost.optimize.passes import weights as weight_passes
from tfhost.optimize.pipeline import run_until_settled
from tfhost.optimize.protocol import Pass, PassContext
from tfhost.optimize.report.summary import Report, Size, count_ops
from tfhost.optimize.schedule import ScheduledPass, available_steps, choose_steps
from tfhost.optimize.state import OpenModel, check_weights, without_state
from tfhost.optimize.verify.portability import find_problems, missing_kernels
from tfhost.optimize.verify.saved import Expectation
from tfhost.optimize.verify.verification import verify as verify_stages
from tfhost.rewrite.body import facts_of_feeds

if TYPE_CHECKING:
    from tfhost.fs.router import Router


@dataclass(frozen=True)
class OptimizeResult:
    model: ModelDef
    report: Report

    @property
    def graph(self) -> Graph:
        """It carries the model's signatures, and any tables and assets, for `save_graph`."""
        return self.model.as_graph()


@dataclass(frozen=True)
class _Job:
    """The model as it is to be served, before any pass."""

    model: ModelDef
    # To keep, besides what the model itself needs.
    feeds: Sequence[Ref]
    targets: Sequence[str]
    inputs: Mapping[str, Any] | None
    warnings: list[str]
    endpoints: Endpoints | None = None

    def context_of(self, model: ModelDef) -> PassContext:
        return boundary.context_of(model, self.feeds, self.targets)


def optimize(
    source: ModelDef | Graph,
    *,
    files: Router,
    open_model: OpenModel,
    can_run: Callable[[str], bool],
    allow_io: bool = False,
    python_passes: Iterable[Pass] = (),
    plugin_passes: Iterable[Pass] = (),
    outputs: Sequence[str] | str | None = None,
    signature: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    cuts: Mapping[str, Sequence[int | None] | None] | Iterable[str] = (),
    passes: Iterable[str | Pass] | None = None,
    weights: str | None = None,
    tolerance: float | None = None,
    verify: bool = True,
    graph_def: bool = False,
) -> OptimizeResult:
    """`Host.optimize` describes the options. `open_model` should use the reference kernels."""
    if not isinstance(source, ModelDef | Graph):
        raise InvalidArgumentError(f"expected a graph, as from load_graph, not {source!r}")
    if weights is not None and weights not in weight_passes.PASSES:
        raise InvalidArgumentError(f"weights can be float16 or int8, not {weights!r}")
    if tolerance is not None and not tolerance >= 0:
        raise InvalidArgumentError(f"the tolerance cannot be {tolerance}")
    given = source if isinstance(source, ModelDef) else ModelDef.of(source)
    names = [outputs] if isinstance(outputs, str) else outputs
    job = None
    if not (names or cuts or graph_def):
        job = _prepare_with_endpoints(given, files, signature, inputs, bool(weights))
    job = job or _prepare(given, names, signature, inputs, _as_shapes(cuts), graph_def)
    check_weights(job.model, job.context_of(replace(job.model, restore=None)))
    left_out = _left_out(given, job.model, names, bool(cuts))
    if graph_def and len(given.signatures) > 1 and not (names or signature):
        job.warnings.append(f"a GraphDef holds one signature, so the result lacks {left_out[0]}")

    choice = passes.split(",") if isinstance(passes, str) else passes
    steps = choose_steps(available_steps(python_passes, plugin_passes), choice, given.graph)
    if repair.is_needed(job.model.graph):
        first_foreign = next((i for i, x in enumerate(steps) if x.kind != "built-in"), len(steps))
        steps.insert(first_foreign, ScheduledPass("repair", "built-in", "", repair.PASS))
    manager = _run(job, steps, open_model, keeps_stages=verify)
    if weights:
        manager.run([ScheduledPass("weights", "built-in", "", weight_passes.PASSES[weights])])
        tolerance = weight_passes.TOLERANCES[weights] if tolerance is None else tolerance
    whole = model = manager.model
    if graph_def and (given.restore or given.init_targets or given.assets):
        model = without_state(model, job.context_of(ModelDef(model.graph, model.signatures)))
    elif job.endpoints:
        model = _without_endpoints(model, job.endpoints)

    added_ops = op_names(model.graph) - op_names(given.graph)
    notes = [*job.warnings, *manager.warnings, *find_problems(model, added_ops)]
    verification, expectations = None, list[Expectation]()
    if verify:
        verification, expectations = verify_stages(
            job.model, manager.stages, open_model, job.inputs, tolerance, bool(weights)
        )
        notes += verification.failures()
    else:
        notes += missing_kernels(model.graph, can_run)
    for note in notes:
        warnings.warn(note, TfhostWarning, stacklevel=4)
    if names or not (given.signatures or job.endpoints):
        model = _with_output_shapes(model)
    record = Optimized(model.graph, whole.graph, job.endpoints, expectations, left_out, allow_io)
    before, after = as_in_file(given), (model if model.signatures else whole).graph
    sizes, ops = (Size.of(before), Size.of(after)), (count_ops(before), count_ops(after))
    report = Report(
        *sizes, *ops, list(manager.records.values()), verification, notes, _source(given)
    )
    return OptimizeResult(replace(model, optimized=record), report)


def _source(model: ModelDef) -> str:
    """The checkpoint that the weights came from, unless it is a SavedModel's own."""
    if not (model.restore and model.origin):
        return ""
    own = saved_model_checkpoint(uris.dirname(model.origin.path))
    return "" if model.restore.prefix == own else model.restore.prefix


def _left_out(
    given: ModelDef, chosen: ModelDef, outputs: Sequence[str] | None, has_cuts: bool
) -> tuple[str, ...]:
    """What the options take from the model, which its optimized form therefore cannot replace."""
    names = [name for name in given.signatures if outputs or name not in chosen.signatures]
    parts = [f"the signature{'s' * (len(names) > 1)} {', '.join(map(repr, names))}"] * bool(names)
    if given.restore and given.origin and not given.origin.is_saved_model:
        parts.append("the variables that its checkpoints are for")
    return (*parts, *["what comes before the cuts"] * has_cuts)


def _prepare_with_endpoints(
    given: ModelDef,
    files: Router,
    signature: str | None,
    inputs: Mapping[str, Any] | None,
    is_lossy: bool,
) -> _Job | None:
    """For a TF2 model whose Python functions can be kept. It need not have a signature."""
    if (keys := can_keep_objects(files, given)) is None:
        return None
    chosen = boundary.choose_interface(given, None, signature)[0] if signature else given
    model, found = add_endpoints(chosen, keys, has_one_signature=bool(signature), is_lossy=is_lossy)
    if not model.signatures:
        return None
    targets = [name for endpoint in found.by_trace.values() for name in endpoint.targets]
    return _Job(model, found.resources, targets, inputs, [], found)


def _without_endpoints(model: ModelDef, endpoints: Endpoints) -> ModelDef:
    if not endpoints.signatures:
        return model
    signatures = {k: v for k, v in model.signatures.items() if k not in endpoints.signatures}
    model = replace(model, signatures=signatures)
    graph = run_until_settled(model.graph, boundary.context_of(model, (), ()), [prune.PASS])
    return replace(model, graph=graph)


def _as_shapes(cuts: Mapping[str, Sequence[int | None] | None] | Iterable[str]) -> dict[str, Shape]:
    if not isinstance(cuts, Mapping):
        return dict.fromkeys([cuts] if isinstance(cuts, str) else cuts)
    return {
        name: None
        if shape is None
        else tuple(None if n is None or n < 0 else int(n) for n in shape)
        for name, shape in cuts.items()
    }


@collector_paused()
def _prepare(
    given: ModelDef,
    outputs: Sequence[str] | None,
    signature: str | None,
    inputs: Mapping[str, Any] | None,
    cuts: Mapping[str, Shape],
    graph_def: bool,
) -> _Job:
    is_by_signature = bool(signature or (given.signatures and not outputs))
    if graph_def and is_by_signature and not signature and not outputs:
        only = next(iter(given.signatures))
        signature = only if len(given.signatures) == 1 else DEFAULT_SIGNATURE
    model, targets = boundary.choose_interface(given, outputs, signature)
    if not is_by_signature and is_for_training(topological_order(given.graph.nodes)):
        # The input pipeline is for training. Whoever serves the model feeds its batches.
        named = [info.ref.node for info in model.signature().outputs.values()]
        uncut, _ = apply_cuts(model, cuts) if cuts else (model, {})
        cuts = {**dict.fromkeys(map(str, batches_used(uncut.graph, named))), **cuts}
    keys = {key for each in given.signatures.values() for key in each.inputs}
    model, placeholders = apply_cuts(model, cuts) if cuts else (model, {})
    renames = {
        name: str(ref)
        for name, ref in placeholders.items()
        if not (is_by_signature and name in keys)
    }
    notes = [
        f"the cut at {name!r} is an input named {new!r}"
        for name, new in renames.items()
        if Ref.parse(name) != Ref(new)
    ]
    spellings = {str(Ref.parse(name)): new for name, new in renames.items()}
    inputs = inputs and {spellings.get(str(Ref.parse(key)), key): x for key, x in inputs.items()}

    if is_by_signature:
        return _Job(_named_by_keys(model, notes) if graph_def else model, (), (), inputs, notes)
    inputs = inputs and {str(Ref.parse(key)): value for key, value in inputs.items()}
    model = boundary.with_inputs(model, [*renames.values(), *(inputs or ())])
    if not (model.init_targets or (model.restore and model.origin and model.origin.has_meta_graph)):
        model = replace(model, init_targets=tuple(boundary.initialisers(model, targets)))
    feeds = [ref for ref in boundary.optional_inputs(model) if ref not in model.assets]
    return _Job(model, feeds, targets, inputs, notes)


def _named_by_keys(model: ModelDef, notes: list[str]) -> ModelDef:
    signature, nodes = model.signature(), model.graph.nodes
    computed = [
        k for k, x in signature.inputs.items() if nodes[x.ref.node].op not in traits.PLACEHOLDER
    ]
    if computed:
        model, _ = apply_cuts(model, dict.fromkeys(computed))
    for key in (*signature.inputs, *signature.outputs):
        if (name := boundary.node_name_for(key)) != key.removesuffix(":0"):
            notes.append(f"no node can be named {key!r}, so that tensor is named {name!r}")
    return boundary.with_nodes_named_by_keys(model)


@collector_paused()
def _run(
    job: _Job, steps: list[ScheduledPass], open_model: OpenModel, *, keeps_stages: bool
) -> Manager:
    """Starts again without a plugin that is left out, as it may have turned passes off."""
    while True:
        manager = Manager(job.model, job.context_of, open_model, keeps_stages=keeps_stages)
        try:
            manager.run(steps)
        except UnportablePluginError as refusal:
            job.warnings.append(str(refusal))
            steps = [step for step in steps if step is not refusal.step]
        else:
            return manager


@collector_paused()
def _with_output_shapes(model: ModelDef) -> ModelDef:
    """Fills in a signature that was made from names, for those who read the SavedModel."""
    signature = model.signature()
    fed = [info.ref for info in signature.inputs.values()]
    known = infer(model.graph, facts_of_feeds(model.graph, fed))
    outputs = {key: replace(x, shape=known[x.ref].shape) for key, x in signature.outputs.items()}
    return replace(model, signatures={DEFAULT_SIGNATURE: replace(signature, outputs=outputs)})
