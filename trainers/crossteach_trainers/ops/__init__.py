"""The formulas: tensors in, tensors out."""
