"""Import Open3D, which needs libraries from the operating system, and say what to install if one is missing."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from petveil.errors import PetveilError

#: What Open3D links against, although nothing is drawn on a screen. `scripts/setup` supplies the same.
DEBIAN_PACKAGES = "libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6"
COMPILED = "open3d.pybind"


def load_open3d() -> ModuleType:
    """Its compiled module alone, which holds `core` and `t`.

    `import open3d` would add viewers and a web framework that we never use: two seconds for each worker.
    """
    if COMPILED not in sys.modules:
        package = find_spec("open3d")
        spec = package and PathFinder.find_spec(COMPILED, package.submodule_search_locations)
        if not (spec and spec.loader):
            raise PetveilError(f"cannot load Open3D: there is no module {COMPILED}; install petveil again")
        try:
            spec.loader.exec_module(module := module_from_spec(spec))
        except (ImportError, OSError) as error:
            cure = f"on Debian or Ubuntu, run: sudo apt-get install {DEBIAN_PACKAGES}"
            raise PetveilError(f"cannot load Open3D: {error}; {cure}") from None
        sys.modules[COMPILED] = module
    return sys.modules[COMPILED]
