"""Import the libraries that need something from the operating system, and say what to install if it is missing."""

import importlib
import re
import sys
from types import ModuleType

from petveil.errors import PetveilError

DEBIAN_PACKAGES = {
    "libGL.so": "libgl1",
    "libEGL.so": "libegl1",
    "libglib-2.0.so": "libglib2.0-0",
    "libgthread-2.0.so": "libglib2.0-0",
    "libgomp.so": "libgomp1",
    "libX11.so": "libx11-6",
    "libxcb.so": "libxcb1",
    "libusb-1.0.so": "libusb-1.0-0",
    "libudev.so": "libudev1",
}
#: The pinned releases import these at once, for viewers, plots and sound that we never use: two seconds a worker.
UNUSED = {
    "open3d": ("open3d.ml", "open3d.visualization"),
    "mediapipe": ("matplotlib", "matplotlib.pyplot", "sounddevice"),
}


def load_native(name: str) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    blanks = {
        unused: ModuleType(unused) for unused in UNUSED.get(name.partition(".")[0], ()) if unused not in sys.modules
    }
    sys.modules.update(blanks)
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        missing = re.search(r"lib[\w.+-]+?\.so", str(error))
        package = DEBIAN_PACKAGES.get(missing[0]) if missing else None
        advice = f"; on Debian or Ubuntu, run: sudo apt-get install {package}" if package else ""
        raise PetveilError(f"cannot load {name}: {error}{advice}") from None
    finally:
        for unused in blanks:
            del sys.modules[unused]
