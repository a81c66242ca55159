"""The contrib plugin's shape rules: against real runs where ONNX Runtime has a CPU kernel, else against specs."""
