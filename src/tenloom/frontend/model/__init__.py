"""`tl.compile` and `tl.load`: whole models, from ONNX, PyTorch or a module of graphs."""
