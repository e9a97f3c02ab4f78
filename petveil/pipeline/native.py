"""Import Open3D, which needs libraries from the operating system, and say what to install if one is missing."""

import importlib
import sys
from types import ModuleType

from petveil.errors import PetveilError

#: What Open3D links against, although nothing is drawn on a screen. `scripts/setup` supplies the same.
DEBIAN_PACKAGES = "libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6"
#: Open3D imports these at once, for viewers and training that we never use: two seconds a worker.
UNUSED = ("open3d.ml", "open3d.visualization")


def load_open3d() -> ModuleType:
    if "open3d" in sys.modules:
        return sys.modules["open3d"]
    sys.modules.update({name: ModuleType(name) for name in UNUSED})
    try:
        return importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        cure = f"on Debian or Ubuntu, run: sudo apt-get install {DEBIAN_PACKAGES}"
        raise PetveilError(f"cannot load Open3D: {error}; {cure}") from None
    finally:
        for name in UNUSED:
            del sys.modules[name]
