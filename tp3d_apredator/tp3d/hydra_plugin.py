"""Shows torch-points3d our configs and classes. It is installed as ``hydra_plugins.apredator``.

Every Hydra program loads it, so it imports neither torch nor our package.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin

# torch-points3d imports a config's class from its own packages, and has no entry points.
_FILES = {
    "torch_points3d.models.registration.apredator": "model.py",
    "torch_points3d.datasets.registration.mbes": "dataset.py",
}


def _adapter() -> Path:
    spec = find_spec("tp3d_apredator")
    assert spec and spec.origin
    return Path(spec.origin).with_name("tp3d")


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return spec_from_file_location(name, _adapter() / _FILES[name]) if name in _FILES else None


class APredatorSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if "torch_points3d" in sys.modules or find_spec("torch_points3d"):
            search_path.append("apredator", f"file://{_adapter() / 'conf'}")
            if _Finder not in sys.meta_path:
                sys.meta_path.append(_Finder)
