"""The translations of ONNX's operators. Importing a file adds its own to the table."""

from tenloom.relax.frontend.onnx.translations import activations as activations
from tenloom.relax.frontend.onnx.translations import arithmetic as arithmetic
from tenloom.relax.frontend.onnx.translations import attention as attention
from tenloom.relax.frontend.onnx.translations import control as control
from tenloom.relax.frontend.onnx.translations import convolutions as convolutions
from tenloom.relax.frontend.onnx.translations import creation as creation
from tenloom.relax.frontend.onnx.translations import images as images
from tenloom.relax.frontend.onnx.translations import microsoft as microsoft
from tenloom.relax.frontend.onnx.translations import normalizations as normalizations
from tenloom.relax.frontend.onnx.translations import numerical as numerical
from tenloom.relax.frontend.onnx.translations import pools as pools
from tenloom.relax.frontend.onnx.translations import quantization as quantization
from tenloom.relax.frontend.onnx.translations import recurrent as recurrent
from tenloom.relax.frontend.onnx.translations import reductions as reductions
from tenloom.relax.frontend.onnx.translations import selection as selection
from tenloom.relax.frontend.onnx.translations import sequences as sequences
from tenloom.relax.frontend.onnx.translations import shapes as shapes
from tenloom.relax.frontend.onnx.translations import slicing as slicing
