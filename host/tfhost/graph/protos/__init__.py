"""The subset of TensorFlow's wire formats that tfhost reads. `scripts/generate-protos` compiles it."""
