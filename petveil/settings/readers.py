"""Typed settings of the reader-study commands. Lists and scales may be typed as on the command line."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from petveil.settings import AnyCase, CommaSeparated, Section, validated

OVERALL = "overall"
USUAL_RELIABILITY = 0.8
MOST_READERS = 500
MOST_SIMULATED_RATINGS = 10**13


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value if hasattr(value, "__iter__") else [value]


def _expand_ranges(value: Any) -> list[Any]:
    counts: list[Any] = []
    for part in _split(value):
        span = re.fullmatch(r"(\d{1,4})[-–](\d{1,4})", str(part))
        counts += range(int(span[1]), int(span[2]) + 1) if span and int(span[1]) <= int(span[2]) else [part]
    return counts


def _split_scale(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if ends := re.fullmatch(r"\s*(-?\d+)\s*(?:-|–|to|\.\.|:|,)\s*(-?\d+)\s*", value):
        return ends.groups()
    raise ValueError("write the lowest and highest rating, as in 1-9")


def _check_scale(scale: tuple[int, int]) -> tuple[int, int]:
    if not -100 <= scale[0] < scale[1] <= 100:
        raise ValueError("must run upwards, between -100 and 100")
    return scale


Scale = Annotated[tuple[int, int], BeforeValidator(_split_scale), AfterValidator(_check_scale)]
Deviation = Annotated[float, Field(ge=0, le=1000)]
ReaderCount = Annotated[int, Field(ge=1, le=MOST_READERS)]
Listed = BeforeValidator(_split)
Ascending = AfterValidator(lambda values: tuple(sorted(set(values))))

PAPER_SCALE = (1, 9)


class Simulation(Section):
    """The reader model of Faruque et al. (2012). The defaults are the paper's sweep."""

    pairs: int = Field(default=171, ge=2, le=10**8)
    scale: Scale = PAPER_SCALE
    peaks: Annotated[tuple[float, float], Listed] = (3.4, 7.8)
    peak_sd: Annotated[tuple[Deviation, Deviation], Listed] = (1.0, 0.8)
    low_share: float = Field(default=0.5, ge=0, le=1)
    noise: Annotated[tuple[Deviation, ...], Field(min_length=1, max_length=100), Listed, Ascending] = (
        0.2,
        *(step / 2 for step in range(1, 11)),
    )
    readers: Annotated[tuple[ReaderCount, ...], Field(min_length=1), BeforeValidator(_expand_ranges), Ascending] = (
        tuple(range(1, 51))
    )
    iterations: int = Field(default=1000, ge=1, le=10**7)
    discretize: Annotated[Literal["round", "floor", "ceil", "none"], AnyCase] = "round"
    target: float = Field(default=0.8, gt=0, le=1)
    alpha: float = Field(default=0.05, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)

    @property
    def ratings(self) -> int:
        """How many ratings the whole sweep simulates."""
        return self.iterations * len(self.noise) * self.readers[-1] * self.pairs

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        low, high = self.scale
        if not low - 0.5 <= self.peaks[0] <= self.peaks[1] <= high + 0.5:
            raise ValueError(f"the peaks {self.peaks} must lie on the scale {low} to {high}, the lower first")
        if self.ratings > MOST_SIMULATED_RATINGS:
            raise ValueError(
                f"this would simulate {self.ratings:.1e} ratings; {MOST_SIMULATED_RATINGS:.0e} is the most"
            )
        return self


class RatingTable(Section):
    """How to read a table of ratings. With no scale given, it is the paper's."""

    scale: Scale | None = None
    sheet: str | None = None
    ignore: Annotated[tuple[str, ...], CommaSeparated] = ()


class Planning(Section):
    """The study to plan. `pairs` defaults to the pilot's; `images` asks for a whole database as well.

    `shared` is the share of the noise variance that all readers are supposed to have in common, for a second answer.
    """

    target: float = Field(default=0.8, gt=0, lt=1)
    assurance: float = Field(default=0.9, ge=0.5, le=0.99)
    attribute: str | None = None
    pairs: int | None = Field(default=None, ge=10)
    max_readers: ReaderCount = 50
    images: int | None = Field(default=None, ge=5, le=10**7)
    pool: ReaderCount | None = None
    seconds: float | None = Field(default=None, gt=0, le=3600)
    shared: float = Field(default=0.15, ge=0, le=0.9)
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.images is None and (self.pool or self.seconds):
            raise ValueError("pool and seconds describe a database, so give its number of images too")
        return self


def choose[Chosen: Section](section: type[Chosen], **options: Any) -> Chosen:
    """Settings from options, where None leaves the default."""
    return validated(section, {name: value for name, value in options.items() if value is not None}, "settings")
