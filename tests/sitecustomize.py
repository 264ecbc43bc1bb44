"""Python imports this in every process that a test starts. Collecting garbage is a third of their start-up."""

import atexit
import gc

gc.set_threshold(100_000, 50, 50)
atexit.register(gc.freeze)
