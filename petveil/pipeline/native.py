"""Import the libraries that need something from the operating system, and say what to install if it is missing."""

import importlib
import re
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


def load_native(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:
        missing = re.search(r"lib[\w.+-]+?\.so", str(error))
        package = DEBIAN_PACKAGES.get(missing[0]) if missing else None
        advice = f"; on Debian or Ubuntu, run: sudo apt-get install {package}" if package else ""
        raise PetveilError(f"cannot load {name}: {error}{advice}") from None
