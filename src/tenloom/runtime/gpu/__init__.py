"""Drivers for GPUs. Each one's library is imported when its first device is used."""
