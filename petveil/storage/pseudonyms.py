"""Name a defaced cohort's files: the source's layout, with keyed pseudonyms in place of all that may identify."""

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Iterator
from pathlib import PurePosixPath

from petveil.errors import PetveilError
from petveil.storage import layouts, vocabulary
from petveil.storage.cohort import Cohort, ScanFile
from petveil.storage.file_kinds import HEADER, IMAGE, NIFTI, split_ending
from petveil.storage.files import Location, write_json
from petveil.storage.words import CLAIMS, NEUTRAL, claim_of, read_name, split_structure, words_of

KEY_FORMAT = 1
KEY_BYTES = 32
LARGEST_KEY_FILE = 1 << 16
KEPT_FOLDERS = re.compile(
    r"derivatives|sourcedata|rawdata|nnunet_raw|train(ing)?|test(ing)?|val|valid(ation)?|patients|subjects|cases",
    re.IGNORECASE,
)
NNUNET_DATASET = re.compile(r"(Dataset|Task)[0-9]{2,3}_")
CLAIM_WORDS = {"CT": "ct", "PET": "pet", "MR": "mr", "label": "mask"}
BIDS_WORDS = vocabulary.BIDS_FOLDERS | vocabulary.BIDS_SUFFIXES | CLAIMS.keys()
BIDS_VALUES = BIDS_WORDS | vocabulary.BIDS_LABELS | vocabulary.TRACERS | vocabulary.ANATOMY


def load_key(path: Location) -> bytes:
    """The secret behind the pseudonyms, made on first use."""
    try:
        if not path.exists():
            write_json(path, {"format": KEY_FORMAT, "key": secrets.token_hex(KEY_BYTES)})
        with path.open("rb") as file:
            content = json.loads(file.read(LARGEST_KEY_FILE))
        if content["format"] == KEY_FORMAT and len(key := bytes.fromhex(content["key"])) == KEY_BYTES:
            return key
    except OSError as error:
        raise PetveilError(f"{path}: the pseudonym key cannot be read or made ({error.strerror or error})") from error
    except ValueError, KeyError, TypeError:
        pass
    raise PetveilError(
        f"{path}: not a pseudonym key of format {KEY_FORMAT}; restore it from a backup, "
        "or delete it to give every patient a new pseudonym"
    )


def released_paths(cohort: Cohort, key: bytes | None) -> dict[str, str]:
    """Where each scan would lie in the released cohort, by id. Without a key, names are kept."""
    released = {}
    sources: dict[str, str] = {}
    # Names are given to stems, so a pair's halves and their sidecar stay together.
    for scan in sorted(cohort.scans, key=lambda scan: (bool(scan.unreadable), scan.path)):
        path = scan.path if cohort.layout == "manifest" else layouts.nnunet_path(scan.path, cohort.root.name)
        source, ending = split_ending(path)
        if key is None:
            stem = _inside(source)
        else:
            stem = _Renamer(key, scan).stem(source, listed=cohort.layout == "manifest")
            if ending.lower() not in NIFTI + HEADER + IMAGE:
                source, ending = path, ""
        if sources.setdefault(stem, source) != source:
            stem += f"_part{_digest(key or b'', 'twin', source)[:8]}"
        released[scan.id] = stem + ending
    return released


def released_names(scan: ScanFile, key: bytes | None) -> tuple[str, str]:
    """The patient and study as a released manifest gives them."""
    if key is None:
        return scan.patient, scan.study
    names = _Renamer(key, scan)
    return f"pat{names.patient}", f"study{names.study}" if scan.study else ""


def _inside(stem: str) -> str:
    path = PurePosixPath(stem)
    if not path.is_absolute() and ".." not in path.parts:
        return stem
    return f"part{hashlib.sha256(_encode(str(path.parent))).hexdigest()[:8]}/{path.name.strip('.') or 'scan'}"


def _names_nobody(folder: str) -> bool:
    read = read_name(folder)
    return bool(KEPT_FOLDERS.fullmatch(folder) or (read.pieces and not read.identity))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _digest(key: bytes, *texts: str) -> str:
    return hmac.digest(key, _encode("\0".join(texts)), "sha256").hex()


class _Renamer:
    """Renames the parts of one scan's path."""

    def __init__(self, key: bytes, scan: ScanFile) -> None:
        self._key, self._scan = key, scan
        self.patient = _digest(key, "patient", scan.patient)[:12]
        self.study = _digest(key, "study", scan.patient, scan.study)[:8]
        self._own_words = set(words_of(f"{scan.patient} {scan.study}"))

    def stem(self, source: str, *, listed: bool) -> str:
        *folders, name = source.split("/")
        if listed:
            study = [f"study{self.study}"] if self._scan.study else []
            return "/".join([f"pat{self.patient}", *study, self._name(name, listed=True)])
        if layouts.NNUNET.fullmatch(source):
            return "/".join([*map(self._shared_folder, folders[:-1]), folders[-1], self._case(name)])
        if found := layouts.BIDS.fullmatch(source):
            return self._bids(source[: found.start(1)].split("/")[:-1], found[3], name)
        if found := layouts.match_autopet(source):
            above, own = source[: found.start(1)], [f"PETCT_{self.patient}", f"study{self.study}"]
            return self._join(above, own, found[3])
        if found := layouts.BIDS_DERIVED.fullmatch(source):
            return self._join(found[1], self._bids_folders(), found[4])
        return self._loose(folders, name)

    def _part(self, text: str, *, shared: bool = False) -> str:
        """Below a patient, equal texts get unequal pseudonyms, or these would show who was scanned on one day."""
        return "part" + _digest(self._key, "part", "" if shared else self._scan.patient, text)[:8]

    def _join(self, above: str, own: list[str], below: str) -> str:
        return "/".join([*map(self._shared_folder, above.split("/")[:-1]), *own, *map(self._name, below.split("/"))])

    def _name(self, name: str, *, listed: bool = False) -> str:
        pieces = self._pieces(name, listed=listed)
        return "_".join(text if kept else self._part(text) for text, kept in pieces) or self._part(name)

    def _pieces(self, name: str, *, listed: bool = False) -> Iterator[tuple[str, bool]]:
        """A mask keeps the name of its structure, unless that may be the patient's: Lung and Colon are surnames."""
        own = self._scan.patient.rpartition("/")[2].casefold()
        may_be_mask = self._scan.claimed in (None, "label") and not listed
        for text, kept in read_name(name, whole=not self._own_words.isdisjoint(vocabulary.USUAL_TARGETS)).pieces:
            rest, structure = split_structure(text) if may_be_mask and not kept else (text, "")
            if structure and rest.casefold() in ("", own) and self._own_words.isdisjoint(words_of(structure)):
                yield from [(rest, False), (structure, True)] if rest else [(structure, True)]
            else:
                yield text, kept

    def _shared_folder(self, name: str) -> str:
        if _names_nobody(name):
            return name
        return (found[0] if (found := NNUNET_DATASET.match(name)) else "") + self._part(name, shared=True)

    def _case(self, name: str) -> str:
        case = "_".join(filter(None, [self._scan.patient.rpartition("/")[2], self._scan.study]))
        channel = layouts.CHANNEL.fullmatch(name) if len(name) > len(case) else None
        if layouts.AUTOPET_CASE.fullmatch(channel[1] if channel else name):
            case = f"{name.partition('_')[0]}_{self.patient}_{self.study}"
        else:
            case = f"pat{self.patient}_study{self.study}" if self._scan.study else f"pat{self.patient}"
        return case + channel[2] if channel else case

    def _bids_folders(self) -> list[str]:
        return [f"sub-{self.patient}", *([f"ses-{self.study}"] if self._scan.study else [])]

    def _bids(self, above: list[str], folder: str | None, name: str) -> str:
        own = self._bids_folders()
        _, *entities, suffix = name.split("_")
        renamed = [own[-1] if entity == self._scan.study else self._entity(entity) for entity in entities]
        name = "_".join([own[0], *renamed, self._bids_word(suffix)])
        return "/".join(
            [*map(self._shared_folder, above), *own, *([self._bids_word(folder[:-1])] if folder else []), name]
        )

    def _entity(self, entity: str) -> str:
        key, _, value = entity.partition("-")
        if key not in vocabulary.BIDS_ENTITIES:
            return self._bids_word(entity)
        if re.fullmatch(r"[0-9]{1,2}", value) or value.lower() in BIDS_VALUES or NEUTRAL.fullmatch(value.lower()):
            return entity
        # A protocol's label means the same for every patient, so its pseudonym does too.
        code = _digest(self._key, "entity", entity)[:8]
        return f"{key}-{int(code, 16) if key in vocabulary.BIDS_INDEXES else code}"

    def _bids_word(self, word: str) -> str:
        if word.lower() in BIDS_WORDS:
            return word
        claim = claim_of(word)
        return f"{CLAIM_WORDS[claim]}{int(self._part(word)[4:], 16)}" if claim else self._part(word)

    def _loose(self, folders: list[str], name: str) -> str:
        """Mark the patient and then the study where they stood, or else in the file's name."""
        own, visit = self._scan.patient.rpartition("/")[2].casefold(), self._scan.study.casefold()
        marks = [f"pat{self.patient}", *([f"study{self.study}"] if visit else [])]
        all_marks = len(marks)

        def rename(text: str) -> str:
            folded, placed = text.casefold(), []
            if len(marks) == all_marks and (folded.startswith(own) or own.startswith(folded)):
                placed.append(marks.pop(0))
                folded = folded[len(own) + 1 :]
            if marks and len(marks) < all_marks and folded and (folded in visit or visit in folded):
                placed.append(marks.pop(0))
            return "_".join(placed) or self._part(text, shared=len(marks) == all_marks)

        def rename_pieces(text: str) -> list[str]:
            return [piece if kept else rename(piece) for piece, kept in self._pieces(text)]

        renamed = []
        for folder in folders:
            if _names_nobody(folder):
                renamed.append(folder)
            else:
                renamed.append("_".join(rename_pieces(folder)) if read_name(folder).claim else rename(folder))
        pieces = rename_pieces(name)
        after = next((at + 1 for at, piece in enumerate(pieces) if self.patient in piece), 0)
        return "/".join([*renamed, "_".join([*pieces[:after], *marks, *pieces[after:]]) or self._part(name)])
