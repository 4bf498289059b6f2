"""Fourier transforms and linear algebra."""

from tenloom.topi.numerical.fourier import dft, mel_weight_matrix, stft
from tenloom.topi.numerical.linalg import cdist, det, pdist

__all__ = ["cdist", "det", "dft", "mel_weight_matrix", "pdist", "stft"]
