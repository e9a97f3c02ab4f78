"""Tensors and JSON as safetensors bytes, stamped with their kind and format version. Loading them runs no code."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from petveil.errors import PetveilError
from petveil.pipeline.denoising.extra import safetensors, torch

FORMAT_VERSION = 1


def pack(kind: str, tensors: Mapping[str, torch.Tensor], details: Mapping[str, Any]) -> bytes:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    stamp = {"kind": kind, "format_version": FORMAT_VERSION, "checksum": _checksum(plain), "details": dict(details)}
    # One key, since safetensors writes several in no fixed order, and equal content should give equal bytes.
    return safetensors.torch.save(plain, {"petveil": json.dumps(stamp, sort_keys=True)})


def unpack(kind: str, data: bytes) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError as error:
        raise PetveilError(f"The {kind} file is damaged, or is not a safetensors file: {error}") from error
    # The library reads metadata from a path only. The header is JSON, after 8 bytes that give its length.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    stamp = json.loads((header.get("__metadata__") or {}).get("petveil", "{}"))
    if stamp.get("kind") != kind:
        raise PetveilError(f"Expected petveil's {kind} file, but this holds {stamp.get('kind', 'other tensors')}.")
    if stamp["format_version"] != FORMAT_VERSION:
        raise PetveilError(
            f"The {kind} file has format version {stamp['format_version']}, and this petveil reads {FORMAT_VERSION}."
        )
    if stamp["checksum"] != _checksum(tensors):
        raise PetveilError(f"The {kind} file is damaged: its checksum does not match.")
    return tensors, stamp["details"]


def _checksum(tensors: Mapping[str, torch.Tensor]) -> str:
    # Damaged weights would still load, and would quietly paint fewer faces.
    return hashlib.sha256(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))).hexdigest()
