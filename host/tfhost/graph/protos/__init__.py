"""The subset of TensorFlow's wire formats in use here. `scripts/generate-protos` compiles it."""
