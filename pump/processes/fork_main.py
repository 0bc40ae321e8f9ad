"""Runs fork_server.py, which lies beside it, as the main program.

Python keeps a script's syntax tree until the script ends. Were that one the script, each fork would free its
tree, and so copy every page of it.
"""

import os
from importlib.machinery import SourceFileLoader

if __name__ == "__main__":
    __file__ = os.path.join(os.path.dirname(__file__), "fork_server.py")
    _code = SourceFileLoader(__name__, __file__).get_code(__name__)  # kept, for the same reason
    exec(_code or "")
