"""Fourier transforms and linear algebra."""

from tenloom.topi.numerical.fourier import dft, mel_weight_matrix, stft
from tenloom.topi.numerical.linalg import det

__all__ = ["det", "dft", "mel_weight_matrix", "stft"]
