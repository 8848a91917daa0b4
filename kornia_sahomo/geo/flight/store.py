"""What each job found, as files: workers share them, and a killed run resumes from them."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from kornia_sahomo.io.files import whole_file

type Arrays = dict[str, Any]


@dataclass(frozen=True)
class Store:
    """Without a folder, nothing is kept."""

    folder: Path | None = None

    def remembered(self, name: str, inputs: object, compute: Callable[[], Arrays]) -> Arrays:
        """`name` begins with its frame's key. `inputs` are whatever else the result depends on."""
        if self.folder is None:
            return compute()
        path = self.folder / f"{name}-{joblib.hash(repr(inputs))}.npz"
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
            return {key: x.item() if x.ndim == 0 else x for key, x in stored.items()}
        arrays = compute()
        with whole_file(path) as draft:
            np.savez(draft, allow_pickle=False, **arrays)
        return arrays

    def keep_only(self, keys: set[str]) -> None:
        """Forget other frames, and what was found with other inputs or options."""
        for path in self.folder.glob(f"{'[0-9a-f]' * 32}-*.npz") if self.folder else ():
            if path.name[:32] not in keys:
                path.unlink()
