"""nibabel, imported without pydicom.

nibabel loads pydicom and its decoders whenever they are installed, which takes several times as long as nibabel itself.
It wants them only to parse a NIfTI extension that holds DICOM, and petveil parses no extension.
"""

import sys
from typing import Any

_modules: dict[str, Any] = sys.modules
_is_hidden = _modules.setdefault("pydicom", None) is None
try:
    import nibabel as nib
finally:
    if _is_hidden:
        del _modules["pydicom"]

__all__ = ["nib"]
