"""The makers' private attributes that SUV needs."""

from typing import NamedTuple

from petveil.storage.formats.dicom.elements import Header


class PrivateTag(NamedTuple):
    maker: str
    creator: str
    group: int
    offset: int
    vr: str
    meaning: str

    @property
    def usual_tag(self) -> int:
        return self.group << 16 | 0x1000 | self.offset

    def tag_in(self, header: Header) -> int | None:
        """A creator may reserve any block of its group. Some anonymisers keep the value and drop the creator."""
        first = self.group << 16 | 0x10
        blocks = [tag & 0xFF for tag in range(first, first + 16) if tag in header and header.text(tag) == self.creator]
        if not blocks and first not in header and header.text("Manufacturer").upper().startswith(self.maker.upper()):
            blocks = [0x10]
        tags = (self.group << 16 | block << 8 | self.offset for block in blocks)
        return next((tag for tag in tags if header.text(tag)), None)


PHILIPS_SUV = PrivateTag("Philips", "Philips PET Private Group", 0x7053, 0x00, "DS", "SUV scale factor")
PHILIPS_ACTIVITY = PrivateTag("Philips", "Philips PET Private Group", 0x7053, 0x09, "DS", "Activity scale factor")
GE_SCAN_TIME = PrivateTag("GE", "GEMS_PETD_01", 0x0009, 0x0D, "DT", "Scan date-time")
SIEMENS_DECAY_TIME = PrivateTag("Siemens", "SIEMENS MED PT", 0x0071, 0x22, "DT", "Decay correction date-time")
SAFE_PRIVATE = (GE_SCAN_TIME, SIEMENS_DECAY_TIME, PHILIPS_SUV, PHILIPS_ACTIVITY)
