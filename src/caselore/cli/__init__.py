"""The `caselore` command."""

import atexit
import gc

from caselore.cli.app import main

__all__ = ["main"]

# Collecting every module's cycles on the way out would take a sixth of a short command's time.
atexit.register(gc.freeze)
