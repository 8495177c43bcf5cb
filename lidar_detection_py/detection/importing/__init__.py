"""Making a model folder from a training framework's config and ONNX export."""
