"""A place for Numba's compiled loops when the install and the home folder are both read-only."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path


def ensure_cache_folder() -> None:
    """Without a folder to write to, every ``@njit(cache=True)`` raises as its module is imported."""
    package = Path(__file__).parent
    if all(os.access(path, os.W_OK | os.X_OK) for path in (package, *package.glob("__pycache__"))):
        return
    import numba

    try:
        numba.njit(cache=True)(ensure_cache_folder)  # Compiles nothing, but looks for a folder.
    except RuntimeError:
        # A private one, because Numba unpickles what it finds there. Workers inherit the variable.
        folder = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="apredator-numba-")
        numba.config.reload_config()  # type: ignore[attr-defined]
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
