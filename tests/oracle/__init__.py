"""Checks opdock against PyTorch and ONNX Runtime. Only the modules that capture programs import torch."""
