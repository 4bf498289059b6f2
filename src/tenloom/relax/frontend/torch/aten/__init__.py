"""The translations of PyTorch's operators. Importing a file adds its own to the table."""

from tenloom.relax.frontend.torch.aten import control as control
from tenloom.relax.frontend.torch.aten import convolutions as convolutions
from tenloom.relax.frontend.torch.aten import creation as creation
from tenloom.relax.frontend.torch.aten import images as images
from tenloom.relax.frontend.torch.aten import indexing as indexing
from tenloom.relax.frontend.torch.aten import normalizations as normalizations
from tenloom.relax.frontend.torch.aten import pointwise as pointwise
from tenloom.relax.frontend.torch.aten import pools as pools
from tenloom.relax.frontend.torch.aten import products as products
from tenloom.relax.frontend.torch.aten import random as random
from tenloom.relax.frontend.torch.aten import recurrent as recurrent
from tenloom.relax.frontend.torch.aten import reductions as reductions
from tenloom.relax.frontend.torch.aten import regions as regions
from tenloom.relax.frontend.torch.aten import selection as selection
from tenloom.relax.frontend.torch.aten import views as views
