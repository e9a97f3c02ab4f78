"""Rebuild nnU-Net's dataset.json, of version 2 or 1, for the cases that were released."""

from typing import Any

from petveil.storage.cohort import vocabulary
from petveil.storage.cohort.layouts.nnunet import CHANNEL, channel_names
from petveil.storage.cohort.words import claim_of
from petveil.storage.formats.file_kinds import split_ending, stem_of
from petveil.storage.tables import cell_text

READERS = ("SimpleITKIO", "SimpleITKIOWithReorient", "NibabelIO", "NibabelIOWithReorient")
LARGEST_LABEL = 65_535


def describe_dataset(source: dict[str, Any], paths: list[str]) -> dict[str, Any]:
    """`paths` are those of the released scans, from the data set's folder."""
    channels = {str(at): _channel(at, name) for at, name in sorted(channel_names(source).items()) if at < 10_000}
    labels = source["labels"] if isinstance(source.get("labels"), dict) else {}
    training, ending = _cases(paths, "imagestr/"), split_ending(paths[0])[1]
    if "modality" in source and "channel_names" not in source:
        test = _cases(paths, "imagests/")
        numbered = {int(at): name for at, name in labels.items() if at.isdecimal() and len(at) <= 5}
        return {
            "name": "Defaced cohort",
            "tensorImageSize": "4D" if len(channels) > 1 else "3D",
            "modality": channels,
            "labels": {str(at): _label(name, at) for at, name in numbered.items()},
            "numTraining": len(training),
            "numTest": len(test),
            "training": [{"image": f"./imagesTr/{c}{ending}", "label": f"./labelsTr/{c}{ending}"} for c in training],
            "test": [f"./imagesTs/{case}{ending}" for case in test],
        }
    values = [(name, _label_value(value)) for name, value in labels.items()]
    description = {
        "channel_names": channels,
        "labels": {_label(name, at): value for at, (name, value) in enumerate(values) if value is not None},
        "numTraining": len(training),
        "file_ending": ending,
    }
    if order := _label_value(source.get("regions_class_order")):
        description["regions_class_order"] = order
    if source.get("overwrite_image_reader_writer") in READERS:
        description["overwrite_image_reader_writer"] = source["overwrite_image_reader_writer"]
    return description


def _cases(paths: list[str], folder: str) -> list[str]:
    def stems_in(folder: str) -> set[str]:
        return {stem_of(path) for path in paths if path.lower().startswith(folder)}

    # Images named just as their labels are have no channel in their names, though these may end like one.
    has_channels = stems_in("imagestr/").isdisjoint(stems_in("labelstr/"))
    return sorted({found[1] if has_channels and (found := CHANNEL.fullmatch(s)) else s for s in stems_in(folder)})


def _channel(number: int, name: Any) -> str:
    """nnU-Net normalises a channel by its exact name, so a name that is replaced never becomes plain `CT`."""
    return name if vocabulary.is_made_of(name, vocabulary.CHANNELS) else f"{claim_of(name) or 'channel'}_{number}"


def _label(name: Any, number: int) -> str:
    return name if vocabulary.is_made_of(name, vocabulary.ANATOMY) else f"structure_{number}"


def _label_value(value: Any) -> Any:
    """A label's number or a region's numbers, or None."""
    texts = [cell_text(item) for item in (value if isinstance(value, list) else [value])]
    if not all(text.isdecimal() and len(text) <= 5 and int(text) <= LARGEST_LABEL for text in texts):
        return None
    return list(map(int, texts)) if isinstance(value, list) else int(texts[0])
