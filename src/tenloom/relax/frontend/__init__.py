"""Importers, which translate a model from ONNX or PyTorch to a module of graphs."""
