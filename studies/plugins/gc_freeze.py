"""Skip the garbage collections at interpreter exit, which add about a second to a command."""

import atexit
import gc


def freeze_collector() -> None:
    """Exempt current objects from collection, and all objects at exit. Call before user code."""
    gc.freeze()
    atexit.register(gc.freeze)


def restore_exit_collection() -> None:
    """Collect at exit again, which flushes any file that a user's module leaves open."""
    atexit.unregister(gc.freeze)
