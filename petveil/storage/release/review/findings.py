"""The uptakes and labels in a study's faces on which a person may have a word, and the lesions that are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from petveil.storage.store.groups import Store

if TYPE_CHECKING:
    from petveil.pipeline.defacing.voxels import Voxels

FINDINGS = "findings"


@dataclass(frozen=True)
class Finding:
    """An uptake at `point` in a PET, or a `label` of a mask. `is_kept` is None while it holds its study back."""

    scan: str
    name: str
    is_kept: bool | None
    point: Sequence[float] | None = None
    label: Sequence[float] | None = None


@dataclass(frozen=True)
class Findings:
    """`lesions` are kept, and `foci` are the uptakes that await a word."""

    listed: Sequence[Finding] = ()
    lesions: Sequence[Voxels] = ()
    foci: Sequence[Voxels] = ()


def write_findings(store: Store, name: str, findings: Findings) -> None:
    if not (findings.listed or findings.lesions):
        (store.root / FINDINGS / name).remove()
        return
    outlines = {kind: list(map(_as_runs, getattr(findings, kind))) for kind in ("lesions", "foci")}
    (store.section(FINDINGS) / name).describe({"listed": list(map(vars, findings.listed)), **outlines})


def read_findings(store: Store, name: str | None) -> Findings:
    if not name or not (noted := (store.root / FINDINGS / name).attributes()):
        return Findings()
    lesions, foci = (list(map(_of_runs, noted[kind])) for kind in ("lesions", "foci"))
    return Findings([Finding(**one) for one in noted["listed"]], lesions, foci)


def _as_runs(voxels: Voxels) -> dict[str, Any]:
    import numpy as np

    firsts = np.flatnonzero(np.diff(voxels.indices, prepend=-2) != 1)
    return {
        "shape": list(map(int, voxels.lattice.shape)),
        "affine": voxels.lattice.affine.tolist(),
        "starts": voxels.indices[firsts].tolist(),
        "lengths": np.diff(firsts, append=len(voxels.indices)).tolist(),
    }


def _of_runs(runs: dict[str, Any]) -> Voxels:
    import numpy as np

    from petveil.pipeline.defacing.voxels import Voxels
    from petveil.pipeline.grid import Lattice

    starts, lengths = (np.array(runs[name], np.int64) for name in ("starts", "lengths"))
    indices = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    return Voxels(Lattice(tuple(runs["shape"]), np.array(runs["affine"])), indices)
