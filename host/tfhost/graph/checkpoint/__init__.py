"""TensorFlow's checkpoints: V1 and V2 are read, and V2 is written."""

from tfhost.graph.checkpoint.reader import Checkpoint, is_checkpoint

__all__ = ["Checkpoint", "is_checkpoint"]
