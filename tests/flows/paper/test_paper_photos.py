import csv

import numpy as np
import pytest
from PIL import Image
from skimage import data

from benchmarks.paper_portraits import write_portraits
from petveil import PetveilError, distance_matrix
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.placement import photo_distances
from petveil.pipeline.pictures.photo import photo_landmarks
from petveil.stages.audit.matrix import Tile, fill_tile, rank_row
from petveil.storage.paper.photos import read_photo
from petveil.storage.store import blocks
from petveil.storage.store.groups import Group
from petveil.storage.store.variables import FEATURES
from tests.scans import landmarker

ASTRONAUT = Image.fromarray(data.astronaut()[:300, 80:340])


def gap(photo, other):
    """Between two photos' landmarks as they lie, in sizes of the face."""
    first, second = (photo_landmarks(landmarker(), np.asarray(one)).points[None] for one in (photo, other))
    return photo_distances(first, second, "unaligned")[0, 0] / np.linalg.norm(first[0].std(0))


def turned_by_exif(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    ASTRONAUT.transpose(Image.Transpose.ROTATE_90).save(path, "JPEG", exif=exif, quality=95)


def transparent(path):
    pixels = np.array(ASTRONAUT.convert("RGBA"))
    pixels[-20:, :, 3] = 0
    Image.fromarray(pixels).save(path, "PNG")


@pytest.mark.parametrize(
    "save",
    [
        turned_by_exif,
        transparent,
        lambda path: ASTRONAUT.convert("L").save(path, "JPEG"),
        lambda path: ASTRONAUT.convert("CMYK").save(path, "JPEG"),
        lambda path: ASTRONAUT.convert("LA").save(path, "PNG"),
        lambda path: ASTRONAUT.quantize().save(path, "PNG", transparency=255),
        lambda path: Image.fromarray(np.asarray(ASTRONAUT.convert("L"), "u2") * 257).save(path, "PNG"),
        lambda path: ASTRONAUT.resize((2600, 3000)).save(path, "JPEG"),
        lambda path: ASTRONAUT.rotate(20, Image.Resampling.BICUBIC).save(path, "PNG"),
    ],
)
def test_a_photo_gives_the_same_face_however_it_was_saved(tmp_path, save):
    save(tmp_path / "photo.jpg")
    photo = read_photo(tmp_path / "photo.jpg")
    assert photo.shape[0] > photo.shape[1] and photo.shape[2] == 3
    assert gap(photo, ASTRONAUT) < 0.06


def test_the_largest_face_of_a_group_is_found_though_it_is_small():
    group = Image.new("RGB", (1024, 700), "grey")
    group.paste(ASTRONAUT.resize((208, 240)), (700, 300))
    group.paste(ASTRONAUT.resize((130, 150)).transpose(Image.Transpose.FLIP_LEFT_RIGHT), (100, 100))
    assert landmarker().place(np.asarray(group)) is None
    assert gap(group, ASTRONAUT) < 0.06


@pytest.mark.parametrize("matcher", ["unaligned", "icp", "procrustes"])
def test_a_photo_is_given_each_querys_own_centre_and_size(matcher):
    rng = np.random.default_rng(0)
    face = landmarker().place(np.asarray(ASTRONAUT)).points
    queries = (face + rng.normal(0, 0.004, (3, 468, 3))) * [[[1]], [[2]], [[0.5]]] + rng.random((3, 1, 3))
    photos = 7 * (face + rng.normal(0, 0.004, (2, 468, 3))) - 5
    for query, row in zip(queries, photo_distances(queries, photos, matcher), strict=True):
        moved = [(p - p.mean(0)) * np.sqrt(query.var(0).sum() / p.var(0).sum()) + query.mean(0) for p in photos]
        assert row == pytest.approx(distance_matrix(query[None], np.array(moved), matcher)[0], rel=1e-3)


def test_photos_drawn_as_the_patients_are_beat_the_own_ct_as_often_as_chance_says(tmp_path):
    rng = np.random.default_rng(1)
    face = landmarker().place(np.asarray(ASTRONAUT)).points
    groups = {name: Group(tmp_path / name) for name in ("pets", "cts", "photos")}
    for group in groups.values():  # no one resembles their own CT, and every picture has its own frame
        sets = (face + rng.normal(0, 0.004, (150, 468, 3))) * rng.uniform(0.8, 1.2, (150, 1, 1))
        group.write("", {}, {FEATURES: sets.reshape(150, -1)})
    tiles = [Tile(Group(tmp_path / f"to-{n}"), "", groups["pets"], groups[n], n == "photos") for n in ("cts", "photos")]
    for tile in tiles:
        fill_tile(tile, MATCHERS["procrustes"])
    labels = np.arange(150)[:, None].repeat(2, 1)
    rank_row(Group(tmp_path / "ranks"), "", tiles, MATCHERS["procrustes"], labels, labels)
    assert np.mean(Group(tmp_path / "ranks").receipt().facts["photos_nearer"]) / 150 == pytest.approx(0.5, abs=0.08)


def test_photos_compete_leave_no_name_and_only_add_tiles(inline, cohort_of, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 16)
    cohort, photos, out = cohort_of(tmp_path / "cohort", 4), tmp_path / "album", tmp_path / "out"
    write_portraits(photos / "Smithson family", 30)
    ASTRONAUT.save(photos / "Smithson.JPG")
    Image.fromarray(data.coffee()).save(photos / "Smithson cup.png")
    (photos / "Smithson cut.jpg").write_bytes((photos / "Smithson.JPG").read_bytes()[:900])
    (photos / "Smithson.txt").touch()

    def matches(folder):
        with (folder / "matches.csv").open() as file:
            return list(csv.DictReader(file))

    summary, _ = inline(cohort, out, photos=photos)
    assert summary["photos"] == {"faces": 31, "no_face": 1, "unreadable": 1, "other_files": 1}
    assert [entry["gallery"] for entry in summary["matching"]] == [4, 35, 35, 35]
    assert any(row["rank"] != row["rank_without_photos"] for row in matches(out))
    for file in (path for path in out.rglob("*") if path.is_file()):
        assert not any(word in file.read_bytes() + bytes(file) for word in (b"Smithson", b"synthetic-0", b"album"))
    assert inline(cohort, out, photos=photos)[1] == []

    write_portraits(photos / "Smithson family", 33)
    _, jobs = inline(cohort, out, photos=photos)
    assert (jobs.count("landmark_photos"), jobs.count("fill_tile")) == (1, 3)
    (photos / "Smithson.JPG").unlink()
    summary, _ = inline(cohort_of(cohort, 5), out, photos=photos)
    inline(cohort, tmp_path / "fresh", photos=photos)
    assert summary["photos"]["faces"] == 33 and matches(out) == matches(tmp_path / "fresh")


def test_a_wrong_folder_of_photos_stops_the_run_before_any_scan(inline, people, tmp_path):
    for folder, message in ((tmp_path / "absent", "no such folder"), (people, "0 JPEG or PNG")):
        with pytest.raises(PetveilError, match=message):
            inline(people, tmp_path / "out", photos=folder)
    assert not list((tmp_path / "out/store.zarr").glob("scans/*/volume"))


def test_cohorts_without_pairs_still_get_their_report(inline, cohort_of, tmp_path):
    cohort, out = cohort_of(tmp_path / "cohort", 2), tmp_path / "out"
    write_portraits(tmp_path / "album", 3)
    for pet in sorted(cohort.rglob("SUV.nii.gz")):
        (pet.parents[1] / "later").mkdir()
        pet.rename(pet.parents[1] / "later" / pet.name)
    summary, _ = inline(cohort, out, photos=tmp_path / "album", denoise="classic,deep")
    assert not summary["matching"] and summary["matching_other_studies"][-1]["gallery"] == 5
    assert "Not measured" in (out / "report.html").read_text()
    for pet in sorted(cohort.rglob("SUV.nii.gz")):
        pet.unlink()
    summary, _ = inline(cohort, out, photos=tmp_path / "album", preset="paper")
    assert summary["verdicts"]["face"] == 2 and "no PET" in summary["no_matching"]
