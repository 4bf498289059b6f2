"""DLPack and stream order on the mock driver, whose memory NumPy can read and describe."""

import ctypes
import weakref
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.mock_streams import Stream, allocations
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom.runtime import dlpack

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_API_NAME = ctypes.create_string_buffer(b"dlpack_exchange_api")


def relabel(capsule, old, new):
    """Change a capsule's type of device."""
    name, offset = (b"dltensor_versioned", 40) if "versioned" in repr(capsule) else (b"dltensor", 8)
    device_type = ctypes.c_int32.from_address(_pointer(capsule, name) + offset)
    assert device_type.value == old
    device_type.value = new
    return capsule


def consume(capsule):
    return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: relabel(capsule, 2, 1)))


class Foreign:
    """Another library's tensor. That library works on a stream of its own, and never says which."""

    def __init__(self, mock, side, values):
        self.mock, self.side = mock, side
        self.backing = tl.nd.array(values, tl.cuda())
        tl.cuda().sync()
        self.block = allocations[self.backing.storage.handle]
        self.view = self.block.bytes[: values.nbytes].view(values.dtype).reshape(values.shape)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version=None):
        if stream != self.side.handle:
            self.mock.stream(stream, 0).wait_for(self.side.event())
        return relabel(self.view.__dlpack__(max_version=max_version), 1, 2)

    def queue_write(self, values):
        self.side.submit(lambda: np.copyto(self.view, values), writes=[self.block])

    def read(self):
        self.side.submit(lambda: None, reads=[self.block])
        self.side.synchronize()
        return self.view.copy()


class Old(Foreign):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream)


class LikeCuPy(Foreign):
    @property
    def __cuda_array_interface__(self):
        return {"version": 3, "stream": self.side.handle}


class LikeTorch(Foreign):
    @staticmethod
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))
    def work_stream(device_type, device_id, out):
        out[0] = LikeTorch.current[device_type, device_id]
        return 0

    table = (ctypes.c_void_p * 7)(1, *[0] * 5, ctypes.cast(work_stream.__func__, ctypes.c_void_p))
    __dlpack_c_exchange_api__ = _new_capsule(table, _API_NAME, None)

    def __init__(self, mock, side, values):
        super().__init__(mock, side, values)
        LikeTorch.current = {(2, 0): side.handle}


@pytest.fixture
def make(mock):
    side = Stream()
    return lambda values, kind=LikeCuPy: kind(mock, side, values)


@pytest.mark.parametrize("kind", [Foreign, Old, LikeCuPy, LikeTorch])
def test_a_call_takes_its_turn_on_the_callers_stream(mock, make, increment, kind):
    a, b = make(stale(5), kind), make(stale(5), kind)
    a.queue_write(whole(5))
    increment(a, b)
    assert bool(a.side.queue) == (kind in (LikeCuPy, LikeTorch))
    a.queue_write(0)
    assert_array_equal(b.read(), whole(5) + 1)


def test_autograd_hears_of_what_is_done_to_a_tensor_on_the_gpu(make, increment):
    torch = pytest.importorskip("torch")

    class OnGpu(torch.Tensor):
        """It has a history of its own, and the memory of a tensor on the mock device."""

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **options):
            return memories[self.data_ptr()].__dlpack__(**options)

    source, saved, out = (torch.ones(5).as_subclass(OnGpu) for _ in range(3))
    memories = {x.data_ptr(): make(whole(5)) for x in (source, saved, out)}
    for write in partial(increment, source), lambda x: tl.nd.from_dlpack(x).copyfrom(whole(5)):
        loss = (torch.ones(5, requires_grad=True) * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    increment(source.requires_grad_(), out)
    with pytest.raises(tl.ArgumentError, match="backward needs the gradient of 'f'"):
        out.sum().backward()


def test_an_input_is_read_before_its_owner_overwrites_it(make, increment):
    a, b = make(whole(5)), tl.nd.array(stale(5), tl.cuda())
    increment(a, b)
    a.queue_write(0)
    assert not a.read().any()
    assert_array_equal(b.numpy(), whole(5) + 1)


def test_a_borrowed_array_stays_in_order_at_every_use(make):
    tensor, source = make(stale(5)), tl.nd.array(whole(5, seed=1), tl.cuda())
    borrowed = tl.nd.from_dlpack(tensor)
    assert (borrowed.shape, borrowed.dtype, borrowed.device) == ((5,), "float32", tl.cuda())
    tensor.queue_write(whole(5))
    assert_array_equal(borrowed.numpy(), whole(5))
    borrowed.copyfrom(source)
    assert_array_equal(tensor.read(), whole(5, seed=1))
    assert_array_equal(tl.nd.array(tensor).numpy(), whole(5, seed=1))


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_bare_capsule_is_waited_for_used_once_and_given_back(make, version):
    tensor = make(stale(5))
    view = tensor.view[1:]
    capsule, alive = relabel(view.__dlpack__(max_version=version), 1, 2), weakref.ref(view)
    tensor.queue_write(whole(5))
    borrowed = tl.nd.from_dlpack(capsule)
    with pytest.raises(tl.ArgumentError, match="used up"):
        tl.nd.from_dlpack(capsule)
    del view, capsule
    assert_array_equal(borrowed.numpy(), whole(5)[1:])
    assert alive() is not None
    del borrowed
    assert alive() is None


def test_tensors_that_a_kernel_cannot_use_are_refused(make, increment):
    good, bad = make(whole(2)), make(whole(4))
    whole_view = bad.view
    for view, message in [
        (whole_view[::2], r"(?s)'B'.*strides \(2,\).*contiguous"),
        (whole_view.view("uint8")[1:9].view("float32"), "not aligned"),
        (whole_view.view("complex64"), "code 5, bits 64"),
        (whole_view.view("int32")[:2], "must have dtype float32"),
        (np.broadcast_to(whole_view[:2], 2), "read-only"),
    ]:
        bad.view = view
        with pytest.raises(tl.ArgumentError, match=message):
            increment(good, bad)


def test_read_only_memory_stays_so(make):
    tensor = make(whole(3))
    tensor.view.flags.writeable = False
    borrowed = tl.nd.from_dlpack(tensor)
    with pytest.raises(tl.ArgumentError, match="read-only"):
        borrowed.copyfrom(whole(3))
    assert not consume(borrowed.__dlpack__(max_version=(1, 0))).flags.writeable


@pytest.mark.parametrize("version", [None, (1, 3)])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 5)])
@pytest.mark.parametrize("dtype", ["bool", "int16", "float64"])
def test_an_export_shares_memory_until_its_deleter_runs(mock, version, shape, dtype):
    values = np.asarray(whole(shape, dtype))
    there = tl.nd.array(values, tl.cuda(1))
    address, capsule = there.storage.handle, there.__dlpack__(max_version=version)
    assert there.__dlpack_device__() == (2, 1) and dlpack.contents(capsule).tensor.device_id == 1
    assert ("versioned" in repr(capsule)) == bool(version)
    there.__dlpack__(max_version=version)  # One that is never consumed must not leak.
    view = consume(capsule)
    del there, capsule
    tl.cuda(1).empty_cache()
    assert view.ctypes.data == address and address in allocations
    assert_array_equal(view, values, strict=True)
    del view
    tl.cuda(1).empty_cache()
    assert address not in allocations


def test_an_export_makes_the_consumers_stream_wait_unless_told_not_to(mock, increment):
    a, b, side = tl.nd.array(whole(3), tl.cuda()), tl.nd.array(stale(3), tl.cuda()), Stream()
    tl.cuda().sync()
    increment(a, b)
    view = consume(b.__dlpack__(stream=-1))
    b.__dlpack__(stream=side.handle)
    assert_array_equal(view, stale(3))
    side.run()
    assert_array_equal(view, whole(3) + 1)
    with pytest.raises(ValueError, match="CUDA stream"):
        b.__dlpack__(stream=-2)


def test_an_export_copies_only_when_asked(mock):
    there = tl.nd.array(whole(3), tl.cuda())
    copied = consume(there.__dlpack__(max_version=(1, 0), copy=True))
    tl.cuda().sync()
    assert copied.ctypes.data != there.storage.handle
    assert_array_equal(copied, whole(3))
    assert_array_equal(np.from_dlpack(there, device="cpu"), whole(3))
    for refused in {"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}:
        with pytest.raises(BufferError):
            there.__dlpack__(**refused)


def test_pytorchs_own_capsules_and_table_are_understood(mock):
    torch = pytest.importorskip("torch")
    there = tl.nd.array(whole((2, 3), "bfloat16"), tl.cuda())
    tl.cuda().sync()
    tensor = torch.from_dlpack(relabel(there.__dlpack__(max_version=(1, 0)), 2, 1))
    assert tensor.dtype == torch.bfloat16 and tensor.tolist() == whole((2, 3)).tolist()
    row = tl.nd.from_dlpack(relabel(tensor[1].__dlpack__(max_version=(1, 0)), 1, 2))
    assert_array_equal(row.numpy(), whole((2, 3), "bfloat16")[1], strict=True)
    assert dlpack.work_stream(torch.Tensor, 1, 0) == 0
