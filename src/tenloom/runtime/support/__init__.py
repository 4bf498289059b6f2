"""The support library of CPU kernels: its loader, the thread pool, the allocator and the calls."""
