"""Published descriptors, metrics, poolings, re-ranking and fusions, which `evaluation.method_spec` composes."""
