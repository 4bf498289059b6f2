"""NVPTX and AMDGPU, from the same emitter as CPUs."""
