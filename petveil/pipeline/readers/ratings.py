"""A study's ratings as arrays."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

# A table, as equally long columns by name.
Columns = dict[str, np.ndarray]
ColumnsAre = Literal["attributes", "readers", "items"]


@dataclass(frozen=True)
class Ratings:
    """`scores` is (attribute, reader, item), NaN where not rated. `items` holds the columns that name each item.

    `images` gives the numbers of each item's two images, where the table names them. `overall` is the attribute
    that the others may explain. `repeats` is (attribute, reader): the ratings left out, as not an item's first.
    `seconds` reads the times taken when called, so that a bad one stops only a command that needs them.
    `notes` say how the table was read, and quote nothing from it; `ignored` names the columns that were not read,
    and `columns_are` says what the others stand for.
    """

    scale: tuple[int, int]
    attributes: list[str]
    readers: list[str]
    items: Columns
    scores: np.ndarray
    images: np.ndarray | None
    overall: str | None
    repeats: np.ndarray
    seconds: Callable[[], np.ndarray]
    notes: list[str]
    ignored: list[str]
    columns_are: ColumnsAre

    @property
    def labels(self) -> dict[str, str]:
        """What each reader is called in outputs that may be shared. Readers who are only numbered keep their names."""
        if all(re.fullmatch(r"(?i)(r|reader|rater)?[ _-]?\d{1,3}", reader) for reader in self.readers):
            return {reader: reader for reader in self.readers}
        return {reader: f"R{number}" for number, reader in enumerate(self.readers, 1)}

    @property
    def main(self) -> str:
        """The attribute that reports lead with."""
        return self.overall or self.attributes[0]

    def of(self, attribute: str) -> np.ndarray:
        return self.scores[self.attributes.index(attribute)].astype(float)


def histograms(scores: np.ndarray, scale: tuple[int, int]) -> np.ndarray:
    """How often each row of `scores` holds each level of the scale."""
    levels = scale[1] - scale[0] + 1
    rows, columns = np.nonzero(~np.isnan(scores))
    cells = rows * levels + (scores[rows, columns] - scale[0]).astype(int)
    return np.bincount(cells, minlength=len(scores) * levels).reshape(-1, levels)


def stack(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rows_of(table: Columns) -> Iterator[dict[str, Any]]:
    """Rows of plain values, with None for NaN."""
    for values in zip(*(column.tolist() for column in table.values()), strict=True):
        yield {name: None if value != value else value for name, value in zip(table, values, strict=True)}
