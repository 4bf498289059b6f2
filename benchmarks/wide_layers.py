"""The layers of the wide benchmark, and their gradients. Rows are as in `wide_cases.py`."""

from __future__ import annotations

import numpy as np
import torch
from torch.nn import functional
from wide_cases import FLOATS, NUMBERS, SINGLE, WIDE

from tenloom import te, topi
from tenloom.topi import image, nn, numerical, quantized


def _gradient(name, operands, ours, in_torch, dtypes=WIDE):
    """With respect to the first operand. The last is the gradient of the result."""

    def theirs(x, *others):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(in_torch(x, *others[:-1]), x, others[-1])[0]

    def derived(x, *others):
        return te.gradient(ours(x, *others[:-1]), [x], others[-1])[0]

    return f"gradient of {name}", operands, dtypes, derived, None, theirs


def _layer_norm(x, scale, shift):
    return nn.layer_norm(x, scale, shift, [1])


def _torch_layer_norm(x, scale, shift):
    return functional.layer_norm(x, x.shape[1:], scale, shift)


def _bilinear(x):
    return topi.image.resize2d(x, [0] * 4, [2 * extent for extent in x.shape[2:]])


def _pool(kind):
    return lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), kind)


def _group_norm(x, scale, shift):
    return nn.group_norm(x, scale, shift, 4, 1, [2, 3])


def _torch_group_norm(x, scale, shift):
    return functional.group_norm(x, 4, scale, shift)


def _conv(x, weight):
    return nn.conv2d(x, weight, 1, 1, 1)


def _torch_conv(x, weight):
    return functional.conv2d(x, weight, padding=1, groups=x.shape[1] // weight.shape[1])


def _channels_last(name, letter, *options):
    def ours(x, weight):
        return getattr(nn, name)(x, topi.transpose(weight, (2, 3, 1, 0)), *options)

    def theirs(x, weight):
        return _torch_conv(x.permute(0, 3, 1, 2), weight).permute(0, 2, 3, 1)

    return name, f"l{letter}", SINGLE, ours, None, theirs


def _fft(pairs):
    return torch.view_as_real(torch.fft.fft(torch.view_as_complex(pairs.contiguous())))


def _torch_sparse_dense(x, values, columns, starts):
    shape = len(starts) - 1, x.shape[1]
    sparse = torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)
    return (sparse @ x.T).T


def _torch_dilated(x):
    spread = x.new_zeros(*x.shape[:2], *(2 * extent - 1 for extent in x.shape[2:]))
    spread[..., ::2, ::2] = x
    return spread


def _line(x):
    return topi.reshape(x, [*x.shape[:2], -1])


def _volume(x):
    return topi.expand_dims(x, 0)


def _affine(scale, dtype):
    return topi.full((), "float32", scale), topi.full((), dtype, 0)


# fmt: off
LAYER_FAMILIES = {
    "Layers": [
        ("relu", "x", FLOATS, nn.relu, lambda x: np.maximum(x, 0), torch.relu),
        ("leaky_relu", "x", FLOATS, lambda x: nn.leaky_relu(x, 0.01), None, functional.leaky_relu),
        ("prelu", "ga", FLOATS, nn.prelu, None, functional.prelu),
        ("gelu", "x", FLOATS, nn.gelu, None, functional.gelu),
        ("silu", "x", FLOATS, nn.activation.silu, None, functional.silu),
        ("softmax", "x", FLOATS, nn.softmax, None, lambda x: x.softmax(1)),
        ("softmax, axis=0", "x", FLOATS, lambda x: nn.softmax(x, 0), None, lambda x: x.softmax(0)),
        ("log_softmax", "x", FLOATS, nn.log_softmax, None, lambda x: x.log_softmax(1)),
        ("layer_norm", "xrr", FLOATS, _layer_norm, None, _torch_layer_norm),
        ("rms_norm", "xr", FLOATS, lambda x, r: nn.rms_norm(x, r, [1]), None,
         lambda x, r: functional.rms_norm(x, x.shape[1:], r, 1e-5)),
        ("batch_norm", "gaaaa", FLOATS, lambda *x: nn.batch_norm(*x)[0], None,
         lambda x, a, b, mean, variance: functional.batch_norm(x, mean, variance, a, b)),
        ("group_norm", "gaa", WIDE, _group_norm, None, _torch_group_norm),
        ("instance_norm", "gaa", WIDE, lambda *x: nn.instance_norm(*x, 1, [2, 3]), None,
         lambda x, a, b: functional.instance_norm(x, weight=a, bias=b)),
        ("lrn", "g", WIDE, lambda x: nn.lrn(x, 5), None,
         lambda x: functional.local_response_norm(x, 5, k=2)),
        ("scale_shift_nchw", "gaa", FLOATS, nn.scale_shift_nchw,
         *[lambda x, a, b: x * a[:, None, None] + b[:, None, None]] * 2),
        ("scale_shift_nhwc", "laa", FLOATS, nn.scale_shift_nhwc, *[lambda x, a, b: x * a + b] * 2),
        ("quantize", "x", SINGLE, lambda x: quantized.quantize(x, *_affine(1 / 32, "int8")), None,
         lambda x: (x * 32).round_().clamp_(-128, 127).to(torch.int8)),
        ("dequantize", "x", ("uint8",), lambda x: quantized.dequantize(x, *_affine(0.5, "uint8")),
         lambda x: x * np.float32(0.5), lambda x: x * 0.5),
        ("encode", "x", SINGLE, lambda x: quantized.encode(x, "float8_e4m3fn"), None,
         lambda x: x.float().to(torch.float8_e4m3fn).view(torch.uint8)),
        ("decode", "u", ("uint8",), lambda x: quantized.decode(x, "float8_e4m3fn"), None,
         lambda x: x.view(torch.float8_e4m3fn).float()),
    ],
    "Products": [
        ("dense", "xw", WIDE, nn.dense, lambda x, w: x @ w.T, functional.linear),
        ("matmul", "wx", WIDE, lambda w, x: topi.matmul(w, x, False, True),
         *[lambda w, x: w @ x.T] * 2),
        ("matrix times vector", "xr", WIDE, lambda x, r: topi.einsum("ij,j->i", x, r), np.matmul,
         torch.mv),
        ("batch_matmul", "tt", WIDE, nn.batch_matmul, *[lambda a, b: a @ b.mT] * 2),
        ("tensordot", "xx", WIDE, topi.tensordot, np.tensordot, torch.tensordot),
        ("det", "q", WIDE, numerical.det, np.linalg.det, torch.linalg.det),
        ("dft", "z", WIDE, numerical.dft, None, _fft),
        ("stft", "zA", WIDE, lambda z, a: numerical.stft(z, a, 16, False), None,
         lambda z, a: _fft(z.unfold(1, 32, 16).mT * a[:, None])),
        ("nn.matmul", "yw", WIDE, nn.matmul, *[lambda y, w: y @ w] * 2),
        ("sparse_dense", "wSJO", WIDE, nn.sparse_dense, None, _torch_sparse_dense),
        ("conv2d", "gf", SINGLE, _conv, None, _torch_conv),
        _channels_last("conv2d_nhwc", "f", 1, 1, 1),
        _channels_last("conv2d_winograd_nhwc", "f", 1, 1),
        _channels_last("group_conv2d_nhwc", "H", 1, 1, 1, 2),
        _channels_last("depthwise_conv2d_nhwc", "e", 1, 1, 1, "HWIO"),
        ("conv2d_winograd_nchw", "gf", SINGLE, lambda x, f: nn.conv2d_winograd_nchw(x, f, 1, 1),
         None, _torch_conv),
        ("depthwise_conv2d_nchw", "ge", SINGLE,
         lambda x, e: nn.depthwise_conv2d_nchw(x, e, 1, 1, 1), None, _torch_conv),
        ("group_conv2d_nchw", "gH", SINGLE, lambda x, f: nn.group_conv2d_nchw(x, f, 1, 1, 1, 2),
         None, _torch_conv),
        ("conv2d_transpose_nchw", "gF", SINGLE, lambda x, f: nn.conv2d_transpose_nchw(x, f, 2, 1),
         None, lambda x, f: functional.conv_transpose2d(x, f, None, 2, 1)),
        ("conv1d", "gf", SINGLE, lambda x, f: nn.conv1d(_line(x), _line(f)), None,
         lambda x, f: functional.conv1d(x.flatten(2), f.flatten(2))),
        ("conv3d_ncdhw", "ge", SINGLE,
         lambda x, e: nn.conv3d_ncdhw(_volume(x), topi.expand_dims(e, 2), 1, (0, 1, 1), 1), None,
         lambda x, e: functional.conv3d(x[None], e[:, None], padding=(0, 1, 1))),
    ],
    "Images": [
        ("max pool", "g", WIDE, _pool("max"), None, lambda x: functional.max_pool2d(x, 3, 2, 1)),
        ("average pool", "g", WIDE, _pool("avg"), None,
         lambda x: functional.avg_pool2d(x, 3, 2, 1)),
        ("global pool", "g", WIDE, lambda x: nn.global_pool(x, "avg"),
         lambda x: x.mean((2, 3), keepdims=True), lambda x: x.mean((2, 3), keepdim=True)),
        ("nearest upsampling", "g", WIDE, lambda x: nn.upsampling(x, 2, 2), None,
         lambda x: functional.interpolate(x, scale_factor=2)),
        ("bilinear upsampling", "g", WIDE, _bilinear, None,
         lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear")),
        ("pool1d", "g", WIDE, lambda x: nn.pool1d(_line(x), [2], [2], [1], [0, 0], "max"), None,
         lambda x: functional.max_pool1d(x.flatten(2), 2)),
        ("pool3d", "g", WIDE,
         lambda x: nn.pool3d(_volume(x), [2] * 3, [2] * 3, [1] * 3, [0] * 6, "avg"), None,
         lambda x: functional.avg_pool3d(x[None], 2)),
        ("adaptive_pool", "g", WIDE, lambda x: nn.adaptive_pool(x, (3, 3), "avg"), None,
         lambda x: functional.adaptive_avg_pool2d(x, 3)),
        ("resize", "g", WIDE,
         lambda x: image.resize(x, [n + 3 for n in x.shape[2:]], [2, 3], "cubic"), None,
         lambda x: functional.interpolate(x, [n + 3 for n in x.shape[2:]], mode="bicubic")),
        ("grid_sample", "gG", WIDE, image.grid_sample, None,
         lambda x, at: functional.grid_sample(x, at, align_corners=False)),
        ("affine_grid", "Tg", WIDE, lambda t, x: image.affine_grid(t, x.shape[2:]), None,
         lambda t, x: functional.affine_grid(t, x.shape, True)),
        ("mirror_pad", "g", NUMBERS, lambda x: nn.mirror_pad(x, (0, 0, 2, 2), mode="REFLECT"), None,
         lambda x: functional.pad(x, [2] * 4, "reflect")),
        ("dilate", "g", NUMBERS, lambda x: nn.dilate(x, (1, 1, 2, 2), 0), None, _torch_dilated),
        ("depth_to_space", "g", NUMBERS, lambda x: nn.depth_to_space(x, 2, mode="CDR"), None,
         lambda x: functional.pixel_shuffle(x, 2)),
        ("space_to_depth", "g", NUMBERS, lambda x: nn.space_to_depth(x, 2, mode="CDR"), None,
         lambda x: functional.pixel_unshuffle(x, 2)),
        ("fold", "g", WIDE, lambda x: nn.fold(_line(x), [n + 1 for n in x.shape[2:]], (2, 2)), None,
         lambda x: functional.fold(x.flatten(2), [n + 1 for n in x.shape[2:]], 2)),
    ],
    "Gradients": [
        _gradient("relu", "xx", nn.relu, torch.relu),
        _gradient("gelu", "xx", nn.gelu, functional.gelu),
        _gradient("softmax", "xx", nn.softmax, lambda x: x.softmax(1)),
        _gradient("layer_norm", "xrrx", _layer_norm, _torch_layer_norm),
        _gradient("silu", "xx", nn.activation.silu, functional.silu),
        _gradient("tanh", "xx", topi.tanh, torch.tanh),
        _gradient("log_softmax", "xx", nn.log_softmax, lambda x: x.log_softmax(1)),
        _gradient("rms_norm", "xrx", lambda x, r: nn.rms_norm(x, r, [1]),
                  lambda x, r: functional.rms_norm(x, x.shape[1:], r, 1e-5)),
        _gradient("group_norm", "gaag", _group_norm, _torch_group_norm),
        _gradient("dense, by its input", "xwy", nn.dense, functional.linear),
        _gradient("dense, by its weight", "wxy", lambda w, x: nn.dense(x, w),
                  lambda w, x: functional.linear(x, w)),
        _gradient("conv2d, by its image", "gFg", _conv, _torch_conv, SINGLE),
        _gradient("conv2d, by its filter", "Fgg", lambda f, x: _conv(x, f),
                  lambda f, x: _torch_conv(x, f), SINGLE),
        _gradient("max pool", "gP", _pool("max"), lambda x: functional.max_pool2d(x, 3, 2, 1)),
        _gradient("average pool", "gP", _pool("avg"), lambda x: functional.avg_pool2d(x, 3, 2, 1)),
        _gradient("a bias", "rxx", lambda r, x: x + r, lambda r, x: x + r),
        _gradient("an embedding", "xix", lambda x, i: topi.take(x, i, 0),
                  lambda x, i: functional.embedding(i, x)),
    ],
}
# fmt: on
