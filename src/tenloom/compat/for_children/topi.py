"""What `import topi` finds in a child of `tenloom run`. It installs the hook and steps aside."""

import sys
from importlib import import_module

from tenloom.compat import install

del sys.modules[__name__]
install()
import_module(__name__)
