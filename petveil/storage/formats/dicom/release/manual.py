"""Print docs/dicom-tags.md from the allow-list."""

import textwrap

from pydicom.datadict import keyword_for_tag

from petveil.storage.formats.dicom.private_tags import SAFE_PRIVATE
from petveil.storage.formats.dicom.release.headers import DUMMY
from petveil.storage.formats.dicom.release.identity import FEWEST_DAYS, MOST_DAYS
from petveil.storage.formats.dicom.release.rules import OLDEST_AGE, PROFILE, RULES, Action
from petveil.storage.formats.dicom.release.words import MOST_DIGITS, WORDS

_NOTES = {
    Action.PSEUDONYM: "The pseudonym also names the patient's folder.",
    Action.EMPTY: "The standard requires these to be present, so they stay without a value.",
    Action.DUMMY: f"The standard requires these to have a value, so they read `{DUMMY}`.",
    Action.UID: "One key always gives the same new UID, so references hold between files and between batches.",
    Action.DATE: f"The key picks one number for each patient, from {FEWEST_DAYS:,} to {MOST_DAYS:,} days back. "
    "Intervals and SUV do not change. A value that is not a whole date is emptied.",
    Action.AGE: f"An age of {OLDEST_AGE} or more reads `0{OLDEST_AGE}Y`.",
    Action.WORDS: f"Only the [known words](#known-words) stay, with at most {MOST_DIGITS} digits. A known word is "
    "dropped too if it is part of a person's name in the file's header.",
    Action.CODE: "The schemes are DICOM's, SNOMED, UCUM, NCIt and FMA. The meaning is reduced to known words. "
    f"Any other code reads `{DUMMY}`.",
    Action.CLASS: "These say what kind of object a file is. A private UID is replaced by a keyed one.",
    Action.TIME: "SUV needs these. A value that is not a time or a time zone is emptied.",
    Action.TEXT: "These name the make of the equipment and its methods. The profile does not ask to remove them.",
    Action.KEEP: "These give the geometry, the acquisition and the pixels' meaning, and the patient's sex, height and "
    "weight. A value of another form is emptied. Palettes are removed, so PixelPresentation reads MONOCHROME.",
    Action.SEQUENCE: "An item keeps only the attributes on this page.",
}


def manual() -> str:
    blocks = [
        "# DICOM tags in a release",
        "Each released file is built anew. **An attribute that this page does not name is removed**, at any depth of "
        "nesting. That covers addresses, other ids, staff, institutions, stations, comments, study descriptions, "
        "orders, icons, overlays, curves and all but four private attributes. The preamble, the file meta group, "
        "trailing padding, a DICOMDIR, and file and folder names are not carried over.",
        "Screen captures, localizers, projections, colour images, reports, plans, PDFs, presentation states and images "
        "that declare burned-in text are left out. Pixels are written uncompressed, and the flags of earlier lossy "
        "compression stay.",
        "## The profile",
        "A file declares this profile and these options of DICOM PS3.15 in `DeidentificationMethodCodeSequence`. It "
        "also has `PatientIdentityRemoved` YES, `RecognizableVisualFeatures` NO and "
        "`LongitudinalTemporalInformationModified` MODIFIED.",
        "| Code | Meaning |\n|---|---|\n" + "\n".join(f"| {code} | {name} |" for code, name in PROFILE.items()),
        "## Private attributes that stay",
        "SUV needs these. The date-times move with the other dates.",
        "| Tag | Maker | Meaning |\n|---|---|---|\n"
        + "\n".join(f"| {_tag(each.usual_tag)} | {each.maker} | {each.meaning} |" for each in SAFE_PRIVATE),
    ]
    for action in Action:
        names = [f"{keyword_for_tag(tag)} {_tag(tag)}" for tag in sorted(RULES) if RULES[tag] == action]
        blocks += [f"## {action}", _NOTES[action], _listed(names)]
    blocks += [
        "## Known words",
        "Besides these, L and R stay as sides, and a few letters stay beside a digit, as in T1w and L5.",
        _listed(sorted(WORDS)),
        "This page is made from the code's own table by "
        "`python -m petveil.storage.formats.dicom.release.manual > docs/dicom-tags.md`.",
    ]
    return "\n\n".join(block if block.startswith(("|", "<")) else _wrapped(block) for block in blocks) + "\n"


def _tag(tag: int) -> str:
    return f"({tag >> 16:04X},{tag & 0xFFFF:04X})"


def _listed(names: list[str]) -> str:
    text = _wrapped(", ".join(names) + ".")
    return f"<details><summary>All {len(names)}</summary>\n\n{text}\n\n</details>" if len(names) > 30 else text


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_on_hyphens=False)


if __name__ == "__main__":
    print(manual(), end="")
