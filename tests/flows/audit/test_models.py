"""The face models: where they come from, and that they are run as MediaPipe runs them."""

import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from skimage import data

import petveil
from petveil.pipeline.pictures.landmarks import Landmarker
from petveil.storage import models
from tests.scans import landmarker, save_study

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def genuine(tmp_path):
    models.load_models()
    return shutil.copytree(models.default_folder(), tmp_path / "models")


@pytest.fixture
def new_machine(genuine, tmp_path, monkeypatch):
    """No models yet, and a hub and a package index that are empty folders."""
    for name in ("hub", "index"):
        (tmp_path / name).mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "hub")) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr(models, "default_folder", lambda: tmp_path / "cache")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
        yield tmp_path
        hub.shutdown()


def offer_package(genuine, index):
    with zipfile.ZipFile(index / "mediapipe-0.10.14-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "mediapipe-0.10.14.dist-info/METADATA", "Metadata-Version: 2.1\nName: mediapipe\nVersion: 0.10.14"
        )
        wheel.writestr("mediapipe-0.10.14.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
        for model in models.MODELS.values():
            wheel.write(genuine / model.file_name, model.in_package)


@pytest.mark.parametrize("hub", ["has them", "lacks them", "has others"])
def test_a_first_run_fetches_them_from_the_hub_or_else_the_makers_package(genuine, new_machine, hub):
    if hub != "lacks them":
        folder = shutil.copytree(genuine, new_machine / "hub" / models.HUB_REPOSITORY / "resolve/main")
    if hub == "has others":
        (folder / "face_landmark.tflite").write_bytes(b"another model")
    if hub != "has them":
        offer_package(genuine, new_machine / "index")
    assert models.load_models() == models.load_models(str(genuine))


def test_without_a_source_the_run_stops_and_names_the_cure(new_machine):
    save_study(new_machine / "in", 0)
    with pytest.raises(petveil.PetveilError, match=r"cannot be fetched.*petveil models DIR.*--models"):
        petveil.audit(new_machine / "in", new_machine / "out")
    assert not (new_machine / "out").exists()


@pytest.mark.parametrize("fault", ["damaged", "cannot be read"])
@pytest.mark.parametrize("verb", [petveil.audit, petveil.deface])
def test_a_chosen_folder_is_only_read_and_a_fault_stops_the_run(genuine, new_machine, verb, fault):
    offer_package(genuine, new_machine / "index")
    model = genuine / "face_landmark.tflite"
    model.write_bytes(model.read_bytes()[:-1]) if fault == "damaged" else model.unlink()
    save_study(new_machine / "in", 0)
    with pytest.raises(petveil.PetveilError, match=rf"face_landmark\.tflite: .*{fault}.*petveil models"):
        verb(new_machine / "in", new_machine / "out", models=genuine)
    assert not (new_machine / "out").exists()


def test_the_command_mends_a_folder_and_an_audit_needs_nothing_else(genuine, new_machine):
    offer_package(genuine, new_machine / "index")
    (genuine / "face_landmark.tflite").write_bytes(b"")
    petveil.models(genuine)
    shutil.rmtree(new_machine / "index")
    save_study(new_machine / "in", 0)
    summary = petveil.audit(new_machine / "in", new_machine / "out", models=genuine)
    assert summary["landmarks"][0]["rate"] == 1
    assert str(genuine) not in str(summary)


def test_models_that_do_not_work_are_never_taken_for_no_face():
    good = models.load_models()
    with pytest.raises(petveil.PetveilError, match="cannot run the face models"):
        Landmarker(good | {"mesh": b"not a model"})
    with pytest.raises(petveil.PetveilError, match="cannot run the face models"):
        Landmarker(good | {"near": good["far"]})


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        (0, [(143.0, 126.7, -24.7), (114.0, 100.9, 4.4), (141.3, 176.1, 9.1)]),
        (25, [(133.3, 123.2, -24.8), (94.9, 111.6, 3.7), (151.2, 167.4, 9.1)]),
    ],
)
def test_landmarks_are_those_that_mediapipe_places(degrees, expected):
    """In pixels, from MediaPipe 0.10.14's FaceMesh: the nose's tip, the outer corner of an eye, and the chin."""
    photo = np.asarray(Image.fromarray(data.astronaut()[:300, 80:340]).rotate(degrees))
    assert landmarker().place(photo).points[[4, 33, 152]] * 260 == pytest.approx(np.array(expected), abs=0.5)
