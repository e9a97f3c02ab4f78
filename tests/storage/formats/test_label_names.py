import nrrd
import numpy as np
import pytest

from petveil.stages.audit.mask_names import meaning_of_label
from petveil.stages.audit.scan import ingest
from petveil.storage.formats import open_image
from petveil.storage.formats.base import NamedLabel
from petveil.storage.formats.recognition import Role
from petveil.storage.store.groups import Group
from petveil.storage.store.volume import Volume


@pytest.mark.parametrize(
    ("name", "role", "meaning"),
    [
        ("Zielvolumen", "lesion", "LESION"),
        ("GTV_nose", "organ", "LESION"),
        ("Auge links", "organ", "ORGAN"),
        ("Segment_1", "organ", "UNKNOWN"),
        ("", "organ", "UNKNOWN"),
        ("Kontur", "body", "ORGAN"),
        ("5 mm", "device", "ORGAN"),
        ("Lens_L", "undeclared", "ORGAN"),
        ("Auge links", "undeclared", "UNKNOWN"),
    ],
)
def test_a_label_is_anatomy_only_if_its_name_or_role_shows_it(name, role, meaning):
    assert meaning_of_label(NamedLabel(0, 1, name, Role(role))).name == meaning


def test_slicers_segment_names_reach_the_store(tmp_path):
    header = {"space": "RAS", "space directions": np.eye(3) * 4}
    for number, name in enumerate(["Lens_L", "tumour", "Segment_3"]):
        header |= {f"Segment{number}_{key}": value for key, value in {"Name": name, "Layer": "0"}.items()}
        header[f"Segment{number}_LabelValue"] = str(number + 5)
    nrrd.write(str(path := tmp_path / "a.seg.nrrd"), np.zeros((4, 4, 4), "u1"), header)
    volume = Volume.of(group := Group(tmp_path / "volume"), ingest(group, open_image((path,)), {})[0])
    assert Volume.of(group, group.receipt()).layout.labels == volume.layout.labels
    assert volume.layout.labels == (NamedLabel(0, 5, "Lens_L"), NamedLabel(0, 6, "tumour"))
