"""From the tensors of a CenterPoint head to boxes."""
