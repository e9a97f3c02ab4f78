"""The U-Net that turns a picture of a PET into one of its CT. Its weights learned from faces, so they are private."""

import copy
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.denoising.extra import torch
from petveil.pipeline.denoising.pictures import check_pictures
from petveil.pipeline.denoising.tensor_files import pack, unpack

nn = torch.nn
FILTERS = (16, 32, 64, 128)
KIND = "denoiser weights"


class Layer(torch.nn.Module):
    """A 3 x 3 convolution, batch norm if asked for, and a rectifier."""

    def __init__(self, inputs: int, outputs: int, batch_norm: bool) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=not batch_norm)
        self.norm = nn.BatchNorm2d(outputs) if batch_norm else nn.Identity()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.norm(self.convolution(features)).relu_()


class UNet(torch.nn.Module):
    """Four levels of two layers each, from (n, 1, height, width) to the same, with white at 1.

    The network gives a correction to its input, and starts at none, so even the first steps of training improve on
    the PET. Going up, channels are halved before they are repeated, which is four times less work than after.
    """

    def __init__(self, *, batch_norm: bool, seed: int = 0) -> None:
        super().__init__()

        def level(inputs: int, outputs: int) -> torch.nn.Module:
            return nn.Sequential(Layer(inputs, outputs, batch_norm), Layer(outputs, outputs, batch_norm))

        self.down = nn.ModuleList(level(*pair) for pair in pairwise((1, *FILTERS)))
        self.narrow = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for width in FILTERS[-2::-1])
        self.up = nn.ModuleList(level(2 * width, width) for width in FILTERS[-2::-1])
        self.correction = nn.Conv2d(FILTERS[0], 1, 1)
        # A generator of its own: folds that train on threads of one process would share torch's.
        generator = torch.Generator().manual_seed(seed)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, generator=generator)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        nn.init.zeros_(self.correction.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        height, width = pictures.shape[-2:]
        multiple = 2 ** (len(FILTERS) - 1)
        padded = nn.functional.pad(pictures, (0, -width % multiple, 0, -height % multiple), mode="replicate")
        skips = [self.down[0](padded)]
        for level in self.down[1:]:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for narrow, level in zip(self.narrow, self.up, strict=True):
            features = level(torch.cat([skips.pop(), nn.functional.interpolate(narrow(features), scale_factor=2)], 1))
        return pictures + self.correction(features)[..., :height, :width]


def fold_batch_norm(model: UNet) -> UNet:
    """A copy without batch norm that computes what `model` does in evaluation mode."""
    folded = copy.deepcopy(model).eval()
    for layer in [module for module in folded.modules() if isinstance(module, Layer)]:
        layer.convolution = nn.utils.fuse_conv_bn_eval(layer.convolution, layer.norm)
        layer.norm = nn.Identity()
    return folded


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def as_tensor(pictures: np.ndarray, device: torch.device) -> torch.Tensor:
    """Pictures (n, height, width) of uint8 as the network takes them."""
    return torch.from_numpy(pictures.copy()).to(device)[:, None].float() / 255


def denoise(model: UNet, pictures: np.ndarray) -> np.ndarray:
    """Denoise uint8 pictures (n, height, width) with a model from `load_weights`.

    Give it pictures of the size and rendering that it was trained on. Each is denoised alone and in float32, so its
    result does not depend on the others in the call.
    """
    pictures = check_pictures(pictures, "Pictures to denoise")
    device = next(model.parameters()).device
    denoised = np.empty_like(pictures)
    with torch.inference_mode():
        for index, picture in enumerate(pictures):
            grey = model(as_tensor(picture[None], device))[0, 0]
            denoised[index] = (255 * grey.clamp(0, 1)).round().byte().cpu().numpy()
    return denoised


def save_weights(model: UNet, metadata: Mapping[str, Any] | None = None) -> bytes:
    """A model without batch norm as safetensors bytes, with any `metadata` that JSON can hold."""
    return pack(KIND, model.state_dict(), metadata or {})


def load_weights(data: bytes) -> tuple[UNet, dict[str, Any]]:
    """The model, on a GPU if there is one, and the metadata that `save_weights` was given."""
    tensors, metadata = unpack(KIND, data)
    model = UNet(batch_norm=False)
    if {name: t.shape for name, t in tensors.items()} != {name: t.shape for name, t in model.state_dict().items()}:
        raise PetveilError("The denoiser's weights are those of another network.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise PetveilError("The denoiser's weights are not all finite. Train it again.")
    model.load_state_dict(tensors)
    return model.to(best_device()).eval(), metadata
