"""The rules for contractions: matrix products and convolutions, in any type."""
