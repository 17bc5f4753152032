"""The `wavelith` command."""

import signal
import sys

from . import _native


def main() -> int:
    """Run the program with this process's arguments, and return its exit status."""
    # Python's handler would not run until the program returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_program(["wavelith", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
