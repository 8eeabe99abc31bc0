"""``python -m streamising``."""

import sys

from streamising.cli import main

if __name__ == "__main__":
    sys.exit(main())
