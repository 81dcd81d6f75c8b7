"""Run TensorFlow's C plugins and TensorFlow's graphs without TensorFlow."""
