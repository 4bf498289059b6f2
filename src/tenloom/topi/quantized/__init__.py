"""Numbers in few bits."""

from tenloom.topi.quantized.affine import dequantize, quantize
from tenloom.topi.quantized.narrow import decode, encode

__all__ = ["decode", "dequantize", "encode", "quantize"]
