"""Whatever is done to a file, the outcome is a result or a ScanError."""

import io
import struct

import imagecodecs
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from petveil.errors import ScanError
from petveil.storage.formats.dicom.elements import parse
from petveil.storage.formats.dicom.masks import Mask
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.identifiers import identifying_tags
from petveil.storage.formats.dicom.release.sidecar import sidecar
from petveil.storage.formats.dicom.scan import Scan
from petveil.storage.formats.dicom.suv import suv_factors
from tests.storage.dicom.exports import IDENTITY, STRUCTURES, SUV, export, released_files, series_in, volume

EXAMPLES = 25
ENCODERS = {
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k"),
}
PATCHES = st.binary(min_size=1, max_size=4) | st.sampled_from(
    [b"\xff" * 4, bytes(4), b"nan", b"9e99", b"\\", b"-", b"SQ"]
)


def encoded(path, syntax):
    dataset = pydicom.dcmread(path)
    if syntax in ENCODERS:
        dataset.PixelData = encapsulate([ENCODERS[syntax](dataset.pixel_array.view("u2"))])
    elif syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(content := io.BytesIO())
    return content.getvalue()


def causes(root):
    """Do all that a release does, and give each failure's message."""
    found, scans = [], []
    for series in sorted(series_in(root), key=lambda series: not series.frames):
        try:
            if series.kind == Kind.STRUCTURES:
                mask = Mask(root, series)
                for scan in scans:
                    list(mask.on(scan))
            elif series.kind == Kind.LEFT_OUT:
                continue
            else:
                scans.append(scan := Scan(root, series))
                volume(scan, 0, suv_factors(scan).factors)
                identifying_tags(scan.header())
                sidecar(scan, IDENTITY)
            for file in released_files(root, series, lambda points: points[:, 1] > 3):
                parse(file.content)
        except ScanError as error:
            found.append(str(error))
    return found


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "syntax",
    [
        None,
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        *ENCODERS,
    ],
)
def test_damage_gives_a_cause_or_a_result(tmp_path, syntax):
    files = export(tmp_path, **({"ct": None, "suv": SUV} if syntax else {"structures": STRUCTURES}))
    path = files[0] if syntax else files[-1]
    whole = encoded(path, syntax) if syntax else path.read_bytes()
    path.write_bytes(whole)
    assert not causes(tmp_path)
    first = whole.index(b"\xe0\x7f\x10\x00") if syntax and syntax.is_compressed else 128

    @settings(max_examples=EXAMPLES)
    @given(st.lists(PATCHES, min_size=1, max_size=3), st.randoms(use_true_random=True))
    def damage(patches, random):
        content = bytearray(whole)
        for patch in patches:
            at = random.randrange(first, len(whole))
            content[at : at + len(patch)] = patch
        path.write_bytes(content)
        assert all(len(cause) > 20 and "P001" not in cause for cause in causes(tmp_path))

    damage()
    path.write_bytes(whole[:-20])
    assert "cut short" in causes(tmp_path)[0]


def test_endless_nesting_and_huge_lengths_are_refused():
    start = bytes(128) + b"DICM"
    nest = struct.pack("<HHLHHL", 0x0008, 0x1140, 0xFFFFFFFF, 0xFFFE, 0xE000, 0xFFFFFFFF)
    with pytest.raises(ScanError, match="nested"):
        parse(start + nest * 5000)
    with pytest.raises(ScanError, match="claims more than"):
        parse(start + struct.pack("<HHL", 0x0010, 0x0010, 0xF0000000))
