"""An example study: the protocol of Faruque et al. (2012), on 19 synthetic lesions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.lesions import SIDE, SPACING_MM, Lesion, draw_lesion, random_lesion
from petveil.storage.files import write_file

LESIONS = 19
REGION_MARGIN = 10
HEAD = '''# An example study. Its lesions are synthetic. Copy and edit it to make your own.
title = "Similarity of liver lesions (synthetic example)"
readers = 3  # or a list of names
window = 400
level = 40
guide = """
You will see pairs of liver lesions. Say how alike the two look on each attribute, and then overall.

Ignore the size of the lesions. The box marks each lesion, and you can hide it.
"""

[scale]
low = 1
high = 9
low_label = "Extremely similar"
high_label = "Extremely dissimilar"
'''
# Label, help, and the change to a plain lesion that shows the attribute in the guide.
ATTRIBUTES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "compartments": ("Compartments", "How many walled-off parts the lesion has.", {"compartments": 6}),
    "densities": ("Discrete densities", "How many distinct shades lie inside it.", {"densities": 3}),
    "average_density": ("Average density", "How dark or bright it is against liver.", {"contrast_hu": 70}),
    "margin_definition": ("Margin definition", "Whether its edge is sharp or fades.", {"blur_mm": 5}),
    "margin_contour": ("Margin contour", "Whether its outline is smooth or lobed.", {"lobulation": 0.3}),
    "rim": ("Rim", "Whether a ring surrounds it.", {"rim_hu": 85}),
}


def write_example(where: Path) -> Path:
    """Write the study at this .toml file or in this folder, and return its file. An existing study is left as it is."""
    study_file = where if where.suffix.lower() == ".toml" else where / "study.toml"
    if study_file.exists():
        return study_file
    folder = study_file.parent / "synthetic-lesions"
    chance = np.random.default_rng(2012)
    blocks, examples = [HEAD], []
    lesions = {f"lesion-{number + 1:02}": random_lesion(chance) for number in range(LESIONS)} | {"plain": Lesion()}
    for name, (label, text, change) in ATTRIBUTES.items():
        blocks.append(f'[[attributes]]\nname = "{name}"\nlabel = "{label}"\nhelp = "{text}"\n')
        lesions |= {f"{name}-{twin}": replace(Lesion(), **change) for twin in "ab"}
        for score, other in ((1, f"{name}-b"), (9, "plain")):
            examples.append(f'[[examples]]\nattribute = "{name}"\nscore = {score}\nimages = ["{name}-a", "{other}"]\n')
    try:
        for number, (name, lesion) in enumerate(lesions.items()):
            region = _write_slice(folder / f"{name}.nii", *draw_lesion(lesion, chance))
            last = f"region = {region}" if number < LESIONS else "guide_only = true"
            blocks.append(f'[[images]]\nid = "{name}"\npath = "{folder.name}/{name}.nii"\n{last}\n')
        write_file(study_file, "\n".join(blocks + examples), private=False)
    except OSError as error:
        raise PetveilError(f"{study_file}: cannot write the example: {error.strerror}") from error
    return study_file


def _write_slice(path: Path, hu: np.ndarray, mask: np.ndarray) -> list[int]:
    """Returns the corners of a box around the lesion."""
    image = nibabel.Nifti1Image(hu[:, :, None], np.diag([SPACING_MM, SPACING_MM, 5, 1]))
    write_file(path, image.to_bytes(), private=False)
    inside = np.argwhere(mask)
    return np.r_[inside.min(axis=0) - REGION_MARGIN, inside.max(axis=0) + REGION_MARGIN].clip(0, SIDE - 1).tolist()
