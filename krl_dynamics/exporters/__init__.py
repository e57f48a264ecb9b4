"""Models and controllers for other tools: C, ONNX, FMUs, CasADi and python-control."""
