"""The pipelines' work in PyTorch, each for a batch of jobs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from suite import resnet

Weights = dict[str, Tensor]


def score(w: Weights, x: Tensor) -> Tensor:
    x = functional.gelu(torch.addmm(w["b1"], x, w["w1"]))
    x = functional.gelu(torch.addmm(w["b2"], x, w["w2"]))
    return torch.addmm(w["b3"], x, w["w3"]).softmax(1)


def logmel(w: Weights, audio: Tensor) -> Tensor:
    spectrum = torch.stft(audio, 400, 160, window=w["window"], return_complex=True)[..., :-1]
    power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
    log = (w["filters"].T @ power).clamp_(min=1e-10).log10_()
    return torch.maximum(log, log.amax((1, 2), keepdim=True) - 8).add_(4).div_(4)


def gru(w: Weights, input_and_state: Tensor) -> Tensor:
    x, h = input_and_state.split([len(w["w_x"]), len(w["w_h"])], 1)
    return torch.gru_cell(x, h, w["w_x"].T, w["w_h"].T, w["b_x"], w["b_h"])


def resnet18(w: Weights, photos: Tensor) -> Tensor:
    def conv(x: Tensor, name: str, stride: int = 1) -> Tensor:
        weight = w[f"{name}.weight"]
        return functional.conv2d(x, weight, w[f"{name}.bias"], stride, weight.shape[-1] // 2)

    x = photos.to(w["stem.weight"].dtype).sub_(resnet.MEAN).div_(resnet.DEVIATION)
    x = functional.max_pool2d(conv(x.permute(0, 3, 1, 2), "stem", 2).relu_(), 3, 2, 1)
    for index, (_, stride) in enumerate(resnet.BLOCKS):
        y = conv(conv(x, f"block{index}.first", stride).relu_(), f"block{index}.second")
        x = y.add_(conv(x, f"block{index}.bypass", stride) if stride > 1 else x).relu_()
    return functional.linear(x.mean((2, 3)), w["head.weight"], w["head.bias"]).float()


MODELS: dict[str, Callable[[Weights, Tensor], Tensor]] = {
    model.__name__: model for model in (score, logmel, gru, resnet18)
}
