"""The back end of `torch.compile`, which PyTorch finds by its entry point. See docs/pytorch.md."""

from tenloom.frontend.dynamo.backend import backend as backend
