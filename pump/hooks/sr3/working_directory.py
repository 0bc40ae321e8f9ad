"""A working directory for one thread, since sr3 calls `after_work` in the directory of the file."""

import ctypes
import sys

_CLONE_FS = 0x200


def detach_working_directory() -> bool:
    """Keep this thread's `os.chdir` from moving the rest of the process. Return whether that is done."""
    if "" in sys.path:  # an import would then run files that a feed has brought
        return False
    # `os.unshare` needs Python 3.12. Only Linux has the call, and Docker refuses it by default.
    return sys.platform == "linux" and not ctypes.CDLL(None).unshare(_CLONE_FS)
