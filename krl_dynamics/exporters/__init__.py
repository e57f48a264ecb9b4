"""One step of a model as C or ONNX."""
