"""The importer of PyTorch's programs. Importing it imports PyTorch. See docs/pytorch.md."""

from tenloom.relax.frontend.torch import aten as aten
from tenloom.relax.frontend.torch.export import register_containers as register_containers
from tenloom.relax.frontend.torch.program import from_exported_program as from_exported_program
from tenloom.relax.frontend.torch.program import import_program as import_program
from tenloom.relax.frontend.torch.unit_sizes import import_module as import_module

__all__ = ["from_exported_program"]
