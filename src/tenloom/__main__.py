"""`python -m tenloom`."""

import sys

from tenloom.cli import main

if __name__ == "__main__":
    sys.exit(main())
