"""Training losses: tensors in, per-example tensors out."""
