"""The libraries that only the `deep` denoiser needs. Import them from here, so that a missing one names its fix."""

from petveil.errors import PetveilError

try:
    import safetensors.torch
    import torch
except ModuleNotFoundError as error:
    raise PetveilError(
        f"The deep denoiser needs {error.name}, which is not installed. Run: pip install torch safetensors"
    ) from error

__all__ = ["safetensors", "torch"]
