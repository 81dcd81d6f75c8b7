"""Pattern matching and rewriting of graphs."""
