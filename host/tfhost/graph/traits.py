"""What an op means, beyond its signature. Every layer asks here: `node.op in traits.WHILE`.

An op with no entry computes its outputs from its inputs, unless its signature says that it is
stateful: then it is taken to change something. Most new ops therefore need no entry.
"""

from __future__ import annotations

from tfhost.graph.catalog import find_signature, on_redefinition


class Trait(set[str]):
    """The ops that have a trait. They also have those that it implies."""

    def __init__(self, *implied: Trait) -> None:
        self._implied = implied

    def give_to(self, op: str) -> None:
        self.add(op)
        for trait in self._implied:
            trait.give_to(op)


# --- Effects ---

# Stateful, although its signature does not say so.
HIDES_STATE = Trait()
# Stateful, but changes nothing: running it again is harmless.
REPEATABLE = Trait()
# Only looks at state, so it need not run unless its result is used.
OBSERVES = Trait(REPEATABLE)
READS_VARIABLE = Trait(OBSERVES)
# Gives the handle of a variable or a table.
NAMES_RESOURCE = Trait(OBSERVES)
VARIABLE = Trait(OBSERVES)
# In TensorFlow, it overwrites the buffer of its first input.
OVERWRITES_INPUT = Trait(HIDES_STATE)
# Refused without `allow_io`. Ops that may read the model's own files are checked as they run.
USES_FILES = Trait()
CALLS_PYTHON = Trait(HIDES_STATE)

# --- Ops that pass a value through ---

# In TensorFlow, its output may share the buffer of its input.
SHARES_BUFFER = Trait()
# Each output is the input in the same position, and the op does nothing else.
PASSES_THROUGH = Trait()
# Passes its input through, after printing or checking it.
DEBUGS = Trait()
RESHAPES = Trait(SHARES_BUFFER)

# --- Control roles ---

# Where a fed value enters a graph. A placeholder has no value otherwise.
INPUT = Trait()
PLACEHOLDER = Trait(INPUT)
# TF1's control flow, in which a branch that is not taken carries a dead value.
DATAFLOW = Trait(HIDES_STATE, SHARES_BUFFER)
SWITCH = Trait(DATAFLOW)
MERGE = Trait(DATAFLOW)
ENTER = Trait(DATAFLOW)
EXIT = Trait(DATAFLOW)
NEXT_ITERATION = Trait(DATAFLOW)
# Runs functions of the library, and has their effects whatever its signature says.
FUNCTIONAL = Trait()
CALL = Trait(FUNCTIONAL)
WHILE = Trait(FUNCTIONAL)
# Its first input chooses a function, which gets the other inputs.
BRANCH = Trait(FUNCTIONAL)
IF = Trait(BRANCH)
CASE = Trait(BRANCH)

# --- Arithmetic ---

# Each output element depends only on the input elements at its position, after broadcasting.
ELEMENTWISE = Trait()
UNARY = Trait(ELEMENTWISE)
COMMUTATIVE = Trait(ELEMENTWISE)
ADD = Trait(COMMUTATIVE)
# A rounding error in its input can change its output by a whole step.
DISCONTINUOUS = Trait()
# Made by sessions in place of several stock ops, if a plugin has a kernel for it.
FUSED = Trait()

_DECLARATIONS: dict[str, tuple[Trait, ...]] = {
    "Placeholder PlaceholderV2": (PLACEHOLDER,),
    "PlaceholderWithDefault": (INPUT, PASSES_THROUGH),
    "Identity IdentityN StopGradient PreventGradient": (PASSES_THROUGH, SHARES_BUFFER),
    "Snapshot NoOp": (PASSES_THROUGH,),
    "CheckNumerics": (DEBUGS, REPEATABLE, SHARES_BUFFER),
    "CheckNumericsV2": (DEBUGS, REPEATABLE),
    "DebugIdentity DebugIdentityV3 DebugGradientIdentity Print": (DEBUGS,),
    "DebugIdentityV2": (DEBUGS, USES_FILES),
    "Assert": (REPEATABLE,),
    "Reshape Squeeze ExpandDims": (RESHAPES,),
    "EnsureShape Bitcast": (SHARES_BUFFER,),
    "Switch RefSwitch _SwitchN": (SWITCH,),
    "Merge RefMerge": (MERGE,),
    "Enter RefEnter": (ENTER,),
    "Exit RefExit": (EXIT,),
    "NextIteration RefNextIteration": (NEXT_ITERATION,),
    "LoopCond ControlTrigger": (DATAFLOW,),
    "PartitionedCall StatefulPartitionedCall": (CALL,),
    "If StatelessIf": (IF,),
    "Case StatelessCase": (CASE,),
    "While StatelessWhile": (WHILE,),
    "Variable VariableV2": (VARIABLE,),
    "VarHandleOp": (VARIABLE, NAMES_RESOURCE),
    "ReadVariableOp ResourceGather ResourceGatherNd VariableShape": (READS_VARIABLE,),
    "VarIsInitializedOp IsVariableInitialized DisableCopyOnRead": (READS_VARIABLE,),
    "HashTableV2 MutableHashTableV2": (NAMES_RESOURCE,),
    "LookupTableFindV2 LookupTableSizeV2": (OBSERVES,),
    "InplaceAdd InplaceSub InplaceUpdate": (OVERWRITES_INPUT,),
    "Abort": (HIDES_STATE,),
    "ReadFile FakeParam": (HIDES_STATE, REPEATABLE),
    "MatchingFiles": (HIDES_STATE, REPEATABLE, USES_FILES),
    "WriteFile Save SaveV2 SaveSlices MergeV2Checkpoints ImmutableConst": (USES_FILES,),
    "CreateSummaryFileWriter ReaderRead ReaderReadV2 LoadAndRemapMatrix": (USES_FILES,),
    "TFRecordDataset TFRecordDatasetV2 FixedLengthRecordDatasetV2": (USES_FILES,),
    "TensorDataset TensorSliceDataset ListDataset RangeDataset TextLineDataset": (REPEATABLE,),
    "MapDataset ParallelMapDataset ParallelMapDatasetV2 FlatMapDataset ScanDataset": (REPEATABLE,),
    "FilterDataset ParallelFilterDataset TakeWhileDataset": (REPEATABLE,),
    "DatasetToSingleElement ReduceDataset": (REPEATABLE,),
    "XlaCallModule CudnnRNN CudnnRNNV2 CudnnRNNV3": (OBSERVES,),
    "XlaReduce XlaReduceWindow XlaScatter XlaSelectAndScatter": (OBSERVES,),
    "XlaVariadicReduce XlaVariadicReduceV2 XlaVariadicSort": (OBSERVES,),
    "SentencepieceOp WordpieceTokenizeWithOffsets SentencepieceDetokenizeOp": (OBSERVES,),
    "SentencepieceTokenizeOp SentencepieceTokenizeWithOffsetsOp": (OBSERVES,),
    "SentencepieceIdToStringOp SentencepieceStringToIdOp SentencepieceVocabSizeOp": (OBSERVES,),
    "TensorArrayWriteV2 TensorArrayScatterV2 TensorArraySplitV2 TensorArrayCloseV2": (HIDES_STATE,),
    "PyFunc PyFuncStateless EagerPyFunc": (CALLS_PYTHON,),
    "Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softplus Softsign": (UNARY,),
    "Abs Neg Exp Log Sqrt Rsqrt Square Erf Cast": (UNARY,),
    "Floor Ceil Round Rint Sign Bucketize": (UNARY, DISCONTINUOUS),
    "Add AddV2": (ADD,),
    "Mul SquaredDifference LogicalAnd LogicalOr": (COMMUTATIVE,),
    "Sub Div RealDiv Maximum Minimum Select SelectV2": (ELEMENTWISE,),
    "Equal NotEqual": (COMMUTATIVE, DISCONTINUOUS),
    "Less LessEqual Greater GreaterEqual": (ELEMENTWISE, DISCONTINUOUS),
    "ArgMax ArgMin TopK TopKV2 InTopK InTopKV2": (DISCONTINUOUS,),
    "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3": (DISCONTINUOUS,),
    "NonMaxSuppressionV4 NonMaxSuppressionV5": (DISCONTINUOUS,),
    "_HostConv2D _HostDepthwiseConv2D _HostExpandedDepthwiseConv2D": (FUSED,),
    "_HostConv3D _HostConv2DTranspose _HostConv3DTranspose": (FUSED,),
    "_HostDense _HostLayerNorm _HostElementwise": (FUSED,),
    "_HostNarrowConv2D _HostNarrowDense _HostAttention": (FUSED,),
    "_HostLSTMCell _HostLSTMStep _HostGRUCell": (FUSED,),
}

for _ops, _traits in _DECLARATIONS.items():
    for _op in _ops.split():
        for _trait in _traits:
            _trait.give_to(_op)

_stateless: dict[str, bool] = {"_Arg": True}
on_redefinition(lambda op: _stateless.pop(op, None))


def is_stateless(op: str) -> bool:
    """Whether its outputs follow from its inputs, and it has no effect. Not so if it is unknown."""
    known = _stateless.get(op)
    if known is None:
        signature = find_signature(op)
        if signature is None:
            return False  # Not remembered, because a plugin may declare the op later.
        known = _stateless[op] = not (
            signature.is_stateful
            or op in HIDES_STATE
            # The fractional pools draw random numbers without saying so.
            or "seed2" in signature.attrs
            or any(arg.is_ref for arg in signature.inputs + signature.outputs)
            or any("func" in attr.kind for attr in signature.attrs.values())
        )
    return known


def gives_reference(op: str) -> bool:
    """Whether an output is a TF1 reference: a buffer that later assignments overwrite."""
    signature = find_signature(op)
    return signature is not None and any(arg.is_ref for arg in signature.outputs)
