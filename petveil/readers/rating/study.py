"""The study file: which images are compared, on what questions, and by whom."""

import glob
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, ValidationError, model_validator

from petveil.errors import PetveilError
from petveil.readers.tables import columns as layout
from petveil.readers.tables.ratings import SUMMARY_ROW
from petveil.settings import AnyCase, Section, read_toml
from petveil.settings.readers import MOST_READERS, OVERALL, USUAL_RELIABILITY
from petveil.storage.tables import NO_NAME, ROUNDED, tidy_name

# Columns that the analysis would not read as an attribute. It is too late to learn that once the ratings are made.
ROLES = (layout.READER, layout.IMAGE_A, layout.IMAGE_B, layout.RATING, layout.OVERALL, layout.ATTRIBUTE, *layout.ITEMS)
RESERVED = "|".join((*ROLES, layout.NOT_RATINGS, *layout.BOOKKEEPING))
MISREAD_NAMES = {SUMMARY_ROW: "a summary row", NO_NAME: "an empty cell", ROUNDED: "a rounded number"}
MOST_IMAGES = 50_000

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00-\x1f]*$")]
Index = Annotated[int, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Length = Annotated[Number, Field(gt=0)]
Plane = Annotated[Literal["axial", "coronal", "sagittal"], AnyCase]


class Scale(Section):
    """Every point has a key of its own, hence the limit of 10."""

    low: Index = 1
    high: Annotated[Count, Field(le=10)] = 9
    low_label: str = "Extremely similar"
    high_label: str = "Extremely dissimilar"

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class Attribute(Section):
    name: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
    label: str = ""
    help: str = ""


class Image(Section):
    path: Name
    id: Name | None = None
    guide_only: bool = False
    region: tuple[Index, Index, Index, Index] | None = None
    window: Length | None = None
    level: Number | None = None
    plane: Plane | None = None
    slice: Index | None = None
    frame: Index | None = None
    mask: Name | None = None
    label: Count | None = None
    crop_mm: Length | None = None

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.region and self.mask:
            raise ValueError("give region or mask, not both")
        if self.label and not self.mask:
            raise ValueError("label picks a value of the mask, and there is no mask")
        return self


class Example(Section):
    """A pair in the guide, with the score that it should get."""

    attribute: str = OVERALL
    score: Index
    images: tuple[Name, Name]
    caption: str = ""


class Pairs(Section):
    sample: Count | None = None
    only: tuple[tuple[Name, Name], ...] | None = Field(default=None, min_length=1)
    readers_per_pair: Count | None = None


class Reliability(Section):
    """The ICC(2,k) that the gold standard of one question is to reach."""

    target: Annotated[Number, Field(gt=0, lt=1)] = USUAL_RELIABILITY
    attribute: str = OVERALL
    adaptive: bool = False


class Audit(Section):
    folder: Name
    others: Index = 3


def _name_readers(readers: Any) -> Any:
    if type(readers) is not int:
        return readers
    if not 1 <= readers <= MOST_READERS:
        raise ValueError(f"a study takes 1 to {MOST_READERS:,} readers")
    return [f"reader{number + 1}" for number in range(readers)]


class Study(Section):
    format: Literal[1] = 1
    title: str = "Reader study"
    guide: str = ""
    readers: Annotated[tuple[Name, ...], BeforeValidator(_name_readers), Field(min_length=1, max_length=MOST_READERS)]
    seed: Index | None = None
    window: Length | None = None
    level: Number | None = None
    crop_mm: Length | None = None
    scale: Scale = Scale()
    attributes: tuple[Attribute, ...] = Field((), max_length=30)
    images: tuple[Image, ...] = ()
    examples: tuple[Example, ...] = Field((), max_length=200)
    pairs: Pairs = Pairs()
    reliability: Reliability = Reliability()
    audit: Audit | None = None

    @property
    def questions(self) -> list[str]:
        """The scores that make up one rating."""
        return [*(attribute.name for attribute in self.attributes), OVERALL]

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        for attribute in self.attributes:
            if re.fullmatch(RESERVED, attribute.name):
                raise ValueError(
                    f"an attribute cannot be named {attribute.name!r}, which means something else in a rating table; "
                    "rename it, and keep the word as its label"
                )
        _check_names("attribute", self.questions)
        _check_names("reader", self.readers)
        if (self.pairs.readers_per_pair or 0) > len(self.readers):
            raise ValueError(f"readers_per_pair is more than the {len(self.readers)} readers")
        if self.reliability.attribute not in self.questions:
            raise ValueError(f"reliability is of {self.reliability.attribute!r}, which is not an attribute")
        if self.reliability.adaptive and self.pairs.readers_per_pair:
            raise ValueError("reliability.adaptive and pairs.readers_per_pair each deal the pairs: give one of them")
        if self.reliability.adaptive and len(self.readers) < 2:
            raise ValueError("reliability.adaptive needs two or more readers")
        if sum(map(bool, (self.pairs.sample, self.pairs.only, self.audit))) > 1:
            raise ValueError("pairs.sample, pairs.only and audit each choose the pairs: give one of them")
        if self.audit and not all(image.guide_only for image in self.images):
            raise ValueError("a study of an audit rates the audit's pictures: other images must be guide_only")
        for example in self.examples:
            if example.attribute not in self.questions:
                raise ValueError(f"an example is of {example.attribute!r}, which is not an attribute")
            if not self.scale.low <= example.score <= self.scale.high:
                raise ValueError(f"an example has the score {example.score}, which is off the scale")
        return self


def read_study(path: Path) -> Study:
    """The checked study, with its patterns expanded and an id on every image."""
    try:
        study = Study.model_validate(read_toml(path))
        images = [match for image in study.images for match in _expand(image, path.parent)]
        study = study.model_copy(update={"images": tuple(images)})
        _check_ids(study)
    except ValidationError as error:
        raise PetveilError(f"{path}: {'; '.join(map(_describe, error.errors()[:5]))}") from error
    except ValueError as error:
        raise PetveilError(f"{path}: {error}") from error
    return study


def resolve(path: str, folder: Path) -> Path:
    """Paths start from the study file's folder, wherever the command is run."""
    return folder / Path(path).expanduser()


def _expand(image: Image, folder: Path) -> list[Image]:
    paths = [image.path]
    if "*" in image.path:
        if image.id or image.mask:
            raise ValueError(f"{image.path} is a pattern, and an id or a mask belongs to one image")
        paths = _matches(str(Path(image.path).expanduser()), folder)
        if not paths:
            raise ValueError(f"no file matches {image.path}")
    return [image.model_copy(update={"path": path, "id": image.id or _default_id(path, image)}) for path in paths]


def _matches(pattern: str, folder: Path) -> list[str]:
    """A file's ending matches in either case. Brackets are part of a name, unless that finds nothing."""
    stem, ending = re.split(r"((?:\.[A-Za-z]+)*)$", pattern, maxsplit=1)[:2]
    any_case = re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", ending)
    # Path.glob would take absolute patterns for errors and hidden files for images.
    find = partial(glob.glob, root_dir=folder, recursive=True)
    return sorted(find(stem.replace("[", "[[]") + any_case) or find(stem + any_case))


def _default_id(path: str, image: Image) -> str:
    file = Path(re.sub(r"(?i)\.gz$", "", path))
    parts = [(file.parent / file.stem).as_posix(), image.plane, image.slice, image.frame, image.label]
    return ":".join(str(part) for part in parts if part is not None)


def _check_ids(study: Study) -> None:
    if len(study.images) > MOST_IMAGES:
        raise ValueError(f"{len(study.images):,} images are more than the limit of {MOST_IMAGES:,}")
    _check_names("image id", (str(image.id) for image in study.images))
    listed = {image.id for image in study.images}
    rated = {image.id for image in study.images if not image.guide_only}
    if len(rated) < 2 and not study.audit:
        raise ValueError("a study needs two or more [[images]] to rate, or an [audit]")
    for example in study.examples:
        if unknown := set(example.images) - listed:
            raise ValueError(f"an example shows {min(unknown)!r}, which is no image's id")
    for pair in study.pairs.only or ():
        if unknown := set(pair) - rated:
            raise ValueError(f"pairs.only has {min(unknown)!r}, which is not the id of an image to rate")
        if pair[0] == pair[1]:
            raise ValueError(f"pairs.only pairs {pair[0]!r} with itself; list its file again under another id")


def _check_names(kind: str, names: Iterable[str]) -> None:
    """Each must stay itself when the analysis reads the export, which forgives how a name is typed."""
    names = list(names)
    for name in names:
        for pattern, meaning in MISREAD_NAMES.items():
            if pattern.fullmatch(name) or pattern.fullmatch(tidy_name(name)):
                raise ValueError(f"the {kind} {name!r} would read as {meaning} in the ratings; give it another name")
    for name, count in Counter(tidy_name(name).casefold() for name in names).items():
        if count > 1:
            raise ValueError(f"the {kind} {name!r} is given {count} times (letter case aside); each needs its own")


def _describe(error: Any) -> str:
    """Pydantic's complaint in TOML's terms, with lists counted from 1."""
    place = "".join(f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
    cause = {
        "extra_forbidden": "no such setting",
        "missing": "missing",
        "model_type": "must be a table of settings",
        "tuple_type": "must be a list",
        "string_pattern_mismatch": "must be in lower-case letters, digits and _"
        if error["loc"][-1:] == ("name",)
        else "holds a control character (write paths with /)",
    }.get(error["type"], error["msg"].removeprefix("Value error, "))
    return f"{place}: {cause}" if place else cause
