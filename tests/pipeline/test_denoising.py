import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity as reference_similarity
from skimage.transform import downscale_local_mean

from petveil.errors import PetveilError
from petveil.pipeline.denoising import classic
from petveil.pipeline.denoising.folds import assign_folds, validation_split
from petveil.pipeline.denoising.likeness import constant_face, likeness_matrix, own_ranks

try:
    import torch

    from petveil.pipeline.denoising import similarity, tensor_files, training, unet
except ModuleNotFoundError, PetveilError:
    torch = None

deep = pytest.mark.skipif(torch is None, reason="needs the `deep` extra")


def pairs(count, size=24, seed=0):
    """Noisy and clean pictures of smooth random shapes."""
    rng = np.random.default_rng(seed)
    shapes = gaussian_filter(rng.normal(size=(count, size, size)), (0, 3, 3))
    clean = 128 + 80 * np.tanh(shapes / shapes.std())
    return (clean + rng.normal(0, 20, clean.shape)).clip(0, 255).astype(np.uint8), clean.astype(np.uint8)


def error(a, b):
    return np.abs(a.astype(float) - b).mean()


def names(count):
    return [f"p{index}" for index in range(count)]


def test_classic_removes_noise():
    (noisy,), (clean,) = pairs(1, 96)
    before = noisy.copy()
    denoised = classic.denoise(noisy)
    assert denoised.dtype == np.uint8
    assert error(denoised, clean) < 0.6 * error(noisy, clean)
    assert (noisy == before).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("grey", [0, 77, 255])
@pytest.mark.parametrize("shape", [(32, 32), (17, 41)])
def test_classic_leaves_a_blank_picture_as_it_is(grey, shape):
    np.testing.assert_array_equal(classic.denoise(np.full(shape, grey, np.uint8)), np.full(shape, grey))


@pytest.mark.parametrize("picture", [np.zeros((8, 8)), np.zeros((8, 8, 3), np.uint8), np.zeros((0, 8), np.uint8)])
def test_classic_refuses_other_pictures(picture):
    with pytest.raises(PetveilError, match="uint8 of shape"):
        classic.denoise(picture)


@given(st.integers(3, 60), st.integers(0, 30), st.integers(0, 9))
def test_folds_are_balanced_and_stay_when_patients_are_added(first, added, seed):
    before = assign_folds(names(first), seed=seed)
    assert before == assign_folds(names(first)[::-1] * 2, seed=seed)
    after = assign_folds(names(first + added), before, seed=seed)
    assert before.items() <= after.items()
    for assignment in (before, after):
        sizes = [Counter(assignment.values())[fold] for fold in range(5)]
        assert sum(sizes) == len(assignment)
        assert max(sizes) - min(sizes) <= 1


def test_a_patient_who_leaves_and_returns_keeps_their_fold():
    first = assign_folds(names(10))
    staying = [name for name in first if first[name] != 3]
    second = assign_folds([*staying, "new"], first)
    assert second == first | {"new": 3}


@pytest.mark.parametrize("count", [0, 1, 2])
def test_too_few_patients_for_folds(count):
    with pytest.raises(PetveilError, match="Too few patients"):
        assign_folds(names(count))


def test_the_number_of_folds_cannot_shrink():
    with pytest.raises(PetveilError, match="more than 3 folds"):
        assign_folds(names(9), assign_folds(names(9)), folds=3)


@given(st.lists(st.sampled_from(names(12)), min_size=2).filter(lambda p: len(set(p)) > 1), st.floats(0.01, 0.99))
def test_validation_goes_by_patient(patients, share):
    chosen = validation_split(patients, share)
    validating, learning = set(np.array(patients)[chosen]), set(np.array(patients)[~chosen])
    assert validating and learning and not validating & learning
    assert abs(len(validating) - share * len(set(patients))) <= 1


def test_likeness_is_the_correlation_of_departures_from_the_mean():
    noisy, clean = pairs(12)
    departures = [(side - side.mean(axis=0)).reshape(len(side), -1) for side in (noisy[:5], clean)]
    likeness = likeness_matrix(noisy[:5], clean)
    assert likeness.dtype == np.float32
    np.testing.assert_allclose(likeness, np.corrcoef(*departures)[:5, 5:], atol=1e-5)
    assert own_ranks(likeness, np.arange(5)).tolist() == [1] * 5


def test_an_average_face_cannot_game_likeness():
    _, clean = pairs(40)
    constant = constant_face(clean, 40)
    assert not likeness_matrix(constant, clean).any()
    assert (own_ranks(likeness_matrix(constant, clean), np.arange(40)) == 40).all()
    jittered = constant + np.random.default_rng(0).integers(2, size=constant.shape, dtype=np.uint8)
    assert 14 < own_ranks(likeness_matrix(jittered, clean), np.arange(40)).mean() < 27


def test_likeness_refuses_what_it_cannot_compare():
    noisy, clean = pairs(3)
    for queries, cause in [(noisy[:1], "2 or more"), (noisy[:, :9], "one size"), (noisy / 255, "uint8")]:
        with pytest.raises(PetveilError, match=cause):
            likeness_matrix(queries, clean)


def test_a_missing_torch_names_the_install_command():
    script = "import sys; sys.modules['torch'] = None; import petveil.pipeline.denoising.training"
    message = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "PetveilError" in message
    assert "pip install torch safetensors" in message


def tensor(pictures):
    return torch.from_numpy(pictures / 255)[:, None]


def reference(a, b, **options):
    return reference_similarity(a, b, data_range=255, gaussian_weights=True, use_sample_covariance=False, **options)


@deep
@pytest.mark.parametrize("invert", [False, True])
def test_one_scale_is_scikit_images_similarity(invert):
    noisy, clean = (side[:, :, :37] for side in pairs(3, 48))
    noisy = 255 - noisy if invert else noisy
    expected = [reference(a, b) for a, b in zip(noisy, clean, strict=True)]
    for dtype, tolerance in [(torch.float64, 1e-10), (torch.float32, 1e-4)]:
        ours = similarity.structural_similarity(tensor(noisy).to(dtype), tensor(clean).to(dtype), scales=1)
        np.testing.assert_allclose(ours, expected, atol=tolerance)


@deep
@pytest.mark.parametrize(("size", "scales"), [(128, 4), (208, 5)])
def test_many_scales_are_a_weighted_product(size, scales):
    noisy, clean = pairs(1, size)
    weights = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333][:scales])
    terms = [
        # A huge K1 makes the luminance term 1.
        reference(
            *(downscale_local_mean(p[0], 2**scale) for p in (noisy, clean)), K1=1e4 if scale < scales - 1 else 0.01
        )
        for scale in range(scales)
    ]
    ours = similarity.structural_similarity(tensor(noisy), tensor(clean))
    np.testing.assert_allclose(ours, np.prod(np.power(terms, weights / weights.sum())), atol=1e-8)


@deep
def test_the_loss_has_a_finite_gradient_on_equal_blank_and_opposite_pictures():
    clean = tensor(pairs(2, 48)[1]).float()
    assert similarity.loss(clean, clean) == 0
    for predicted in (clean.clone(), torch.zeros_like(clean), 1 - clean):
        similarity.loss(predicted.requires_grad_(), clean).backward()
        assert predicted.grad.isfinite().all()


@pytest.fixture(scope="module")
def run():
    """One tiny training, with the state after each epoch."""
    arguments = (*pairs(20), names(20), training.Recipe(epochs=10, batch_size=5))
    states = []
    model, curves = training.train(*arguments, after_epoch=lambda state, _: states.append(state))
    return arguments, states, model, curves


@deep
def test_training_improves_pictures_that_it_never_saw(run):
    *_, model, curves = run
    noisy, clean = pairs(8, seed=1)
    assert error(unet.denoise(model, noisy), clean) < 0.7 * error(noisy, clean)
    assert len(curves.training) == len(curves.validation) == 10
    assert curves.training[-1] < curves.training[0] / 2


@deep
def test_the_model_is_that_of_the_lowest_validation_loss():
    noisy, clean = pairs(10)
    validating = validation_split(names(10), 0.1)
    # Whatever is learned from the others makes this patient worse.
    clean[validating] = noisy[validating]
    model, curves = training.train(noisy, clean, names(10), training.Recipe(epochs=5, batch_size=3))
    best_epoch = np.argmin(curves.validation)
    assert best_epoch < 4
    pictures = tensor(noisy[validating]).float()
    measured = similarity.loss(model.cpu()(pictures), pictures).item()
    assert np.abs(np.array(curves.validation) - measured).argmin() == best_epoch


@deep
@pytest.mark.parametrize("done", [1, 7, 10])
def test_a_resumed_run_equals_an_unbroken_one(run, done):
    arguments, states, model, curves = run
    later = []
    resumed, resumed_curves = training.train(
        *arguments, resume=states[done - 1], after_epoch=lambda state, _: later.append(state)
    )
    same_states, same_weights = later == states[done:], unet.save_weights(resumed) == unet.save_weights(model)
    assert same_states and same_weights
    assert resumed_curves == curves


@deep
def test_training_learns_and_resumes_without_bfloat16(monkeypatch):
    monkeypatch.setattr(training, "_has_bfloat16", lambda _: False)
    arguments, states = (*pairs(10), names(10), training.Recipe(epochs=4, batch_size=3)), []
    _, curves = training.train(*arguments, after_epoch=lambda state, _: states.append(state))
    assert curves.training[-1] < curves.training[0]
    assert training.train(*arguments, resume=states[0])[1] == curves


@deep
def test_another_runs_state_is_refused(run):
    (noisy, clean, patients, recipe), states, *_ = run
    for arguments in [(noisy[::-1], clean, patients, recipe), (noisy, clean, patients, training.Recipe(seed=1))]:
        with pytest.raises(PetveilError, match="other pictures or settings"):
            training.train(*arguments, resume=states[0])


@deep
def test_training_refuses_bad_input():
    noisy, clean = pairs(4)
    for arguments, cause in [
        ((noisy, clean[:3], names(4)), "pair up"),
        ((noisy, clean, ["one"] * 4), "at least 2 patients"),
        ((noisy / 255, clean, names(4)), "uint8"),
        ((noisy[:, :8, :8], clean[:, :8, :8], names(4)), "at least 11 pixels"),
        ((noisy, clean, names(4), training.Recipe(epochs=3, learning_rate=1e30)), "diverged"),
    ]:
        with pytest.raises(PetveilError, match=cause):
            training.train(*arguments)
    with pytest.raises(PetveilError, match="Epochs"):
        training.Recipe(epochs=0)


@deep
def test_two_patients_are_enough_to_train():
    _, curves = training.train(*pairs(2, 11), names(2), training.Recipe(epochs=1))
    assert 0 < curves.validation[0] < 1


@deep
def test_the_estimate_follows_the_time_of_a_step(monkeypatch):
    ticks = iter([0, 9, 10, 12, 20, 22])
    monkeypatch.setattr(training, "perf_counter", lambda: next(ticks))
    recipe = training.Recipe(epochs=10, batch_size=4, validation_share=0.3)
    assert training.estimate_seconds(40, 16, recipe) == pytest.approx(10 * (28 + 12 / 3) * 2 / 4)


@deep
def test_folding_batch_norm_changes_nothing():
    torch.manual_seed(0)
    model = unet.UNet(batch_norm=True)
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    pictures = torch.rand(4, 1, 24, 24)
    model(pictures)
    folded = unet.fold_batch_norm(model)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(pictures), model.eval()(pictures), rtol=1e-3, atol=1e-3)


@deep
@pytest.mark.parametrize("size", [13, 128, 208])
def test_stored_weights_denoise_any_size_whatever_the_batch(run, size):
    model = run[2]
    loaded, metadata = unet.load_weights(unet.save_weights(model, {"size": 24, "fold": [1, "é"]}))
    assert metadata == {"size": 24, "fold": [1, "é"]}
    noisy, _ = pairs(3, size)
    denoised = unet.denoise(loaded, noisy)
    assert (denoised.shape, denoised.dtype) == (noisy.shape, np.uint8)
    np.testing.assert_array_equal(denoised[1:2], unet.denoise(model, noisy[1:2]))
    assert unet.denoise(loaded, noisy[:0]).shape == (0, size, size)


@deep
def test_other_files_are_not_taken_for_weights(run, monkeypatch):
    _, states, model, _ = run
    weights = unet.save_weights(model)
    cases = [
        (b"", "damaged"),
        (weights[:-100], "damaged"),
        (weights[:-100] + bytes(100), "damaged"),
        (states[0], "holds denoiser training state"),
        (tensor_files.safetensors.torch.save({"a": torch.ones(1)}), "other tensors"),
        (tensor_files.pack(unet.KIND, {"a": torch.ones(1)}, {}), "another network"),
        (tensor_files.pack(unet.KIND, {name: t * np.nan for name, t in model.state_dict().items()}, {}), "finite"),
    ]
    for data, cause in cases:
        with pytest.raises(PetveilError, match=cause):
            unet.load_weights(data)
    monkeypatch.setattr(tensor_files, "FORMAT_VERSION", 2)
    with pytest.raises(PetveilError, match="format version 1"):
        unet.load_weights(weights)
