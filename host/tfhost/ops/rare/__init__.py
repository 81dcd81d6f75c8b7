"""Stock ops that few models use."""
