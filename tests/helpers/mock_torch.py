"""As much of PyTorch's CUDA side as the tests use, for its CPU build on the mock driver.

An operation on such a tensor takes its turn on the current stream, and runs at once.
"""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import torch
from helpers import mock_streams
from helpers.mock_streams import DEVICES, LEGACY, Allocation, Graph, allocations, streams
from torch.utils._pytree import tree_leaves, tree_map_only

from tenloom.runtime import dlpack

_current = {device: streams[device, LEGACY] for device in range(DEVICES)}
_plain = torch._C.DisableTorchFunctionSubclass
_empty, _from_dlpack = torch.empty_strided, torch.from_dlpack
_ONLY_DESCRIBING = {
    *("__get__", "__set__", "new_empty", "data_ptr", "untyped_storage", "size", "dim", "stride"),
    *("is_contiguous", "is_neg", "is_floating_point", "resolve_neg", "detach", "requires_grad_"),
}


class CudaTensor(torch.Tensor):
    is_cuda = True

    @property
    def device(self):
        return torch.device("cuda", self.get_device())

    def get_device(self):
        return _allocation(self).device

    def cpu(self):
        _current[self.get_device()].synchronize()
        return self.clone().as_subclass(torch.Tensor)

    def contiguous(self):
        return self if self.is_contiguous() else super().contiguous()

    def __dlpack_device__(self):
        return 2, self.get_device()

    def __dlpack__(self, **options):
        raise BufferError("PyTorch exports only a tensor on its current device")

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, cls)]
        device, name = given[0].get_device(), function.__name__
        if name not in _ONLY_DESCRIBING:
            assert _current[device].graph is None, "the mock captures only tenloom's work"
            _current[device].run()
        with _plain():
            result = function(*args, **(kwargs or {}))
        if name not in ("__get__", "requires_grad_"):
            result = tree_map_only(torch.Tensor, lambda x: _on(x, device), result)
        if name not in _ONLY_DESCRIBING:
            reads = [*map(_allocation, given)]
            made = [_allocation(x) for x in tree_leaves(result) if isinstance(x, cls)]
            writes = [x for x in made if name.endswith("_") or x not in reads]
            _current[device].submit(lambda: None, reads, writes)
        return result


def _allocation(tensor, device=0):
    """It keeps the storage for good, since a kernel may be queued on it."""
    with _plain():
        storage = tensor.untyped_storage()
    start, size = storage.data_ptr(), storage.nbytes()
    if start not in allocations:
        view = (ctypes.c_uint8 * size).from_address(start)
        view.storage = storage
        allocations[start] = Allocation(np.ctypeslib.as_array(view), device)
    return allocations[start]


def _on(tensor, device):
    _allocation(tensor, device)
    return tensor if isinstance(tensor, CudaTensor) else tensor.as_subclass(CudaTensor)


def _new(shape, strides, device=None, **options):
    if device is None or torch.device(device).type != "cuda":
        return _empty(shape, strides, device=device, **options)
    return _on(_empty(shape, strides, **options), torch.device(device).index or 0)


def _imported(array):
    kind, device = getattr(array, "__dlpack_device__", lambda: (1, 0))()
    if kind != 2:
        return _from_dlpack(array)
    capsule = array.__dlpack__(stream=_current[device].handle, max_version=(1, 0))
    tensor = dlpack.contents(capsule).tensor
    tensor.device_type, tensor.device_id = 1, 0
    return _on(_from_dlpack(capsule), device)


@contextmanager
def _using(stream):
    before, _current[stream.device] = _current[stream.device], stream
    try:
        yield
    finally:
        _current[stream.device] = before


@contextmanager
def _capturing(graph):
    with _using(side := mock_streams.Stream()), Graph(side) as captured:
        yield
    graph.replay = lambda: captured.replay(_current[0])


def _moved(module):
    """A module stays on the CPU, where it can make tensors on its inputs' device."""
    module.register_forward_pre_hook(lambda _, args: tuple(x.cpu() for x in args))
    return module


def install():
    torch.nn.Module.cuda = _moved
    torch.Tensor.cuda = lambda x, device=None: _on(x.clone(), device or 0)
    torch.empty_strided, torch.from_dlpack = _new, _imported
    torch._C._cuda_getCurrentRawStream = lambda n: (x := _current[n].handle) * (x != LEGACY)
    vars(torch.cuda).update(
        Stream=mock_streams.Stream,
        stream=_using,
        default_stream=lambda: streams[0, LEGACY],
        synchronize=lambda device=0: mock_streams.synchronize(device),
        CUDAGraph=SimpleNamespace,
        graph=_capturing,
        _sleep=lambda cycles: None,
    )
