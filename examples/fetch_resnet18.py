"""Downloads timm's ResNet-18 and writes it as resnet18.onnx, for classify.json.

Usage: fetch_resnet18.py FOLDER

Needs huggingface_hub, onnx and safetensors, but not PyTorch.
"""

# mypy: disable-error-code="import-not-found"
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "timm/resnet18.a1_in1k"
NORM_WEIGHTS = ("weight", "bias", "running_mean", "running_var")


class Network:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def layer(self, x: str, conv: str, norm: str, size: int, stride: int) -> str:
        x = self.add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[size // 2] * 4)
        return self.add("BatchNormalization", x, *(f"{norm}.{part}" for part in NORM_WEIGHTS))

    def block(self, x: str, name: str, stride: int) -> str:
        y = self.add("Relu", self.layer(x, f"{name}.conv1", f"{name}.bn1", 3, stride))
        y = self.layer(y, f"{name}.conv2", f"{name}.bn2", 3, 1)
        if stride > 1:
            x = self.layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 1, stride)
        return self.add("Relu", self.add("Add", y, x))

    def classify(self, image: str) -> str:
        x = self.add("Relu", self.layer(image, "conv1", "bn1", 7, 2))
        x = self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, 5):
            x = self.block(x, f"layer{stage}.0", 1 if stage == 1 else 2)
            x = self.block(x, f"layer{stage}.1", 1)
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        return self.add("Gemm", x, "fc.weight", "fc.bias", transB=1)


def main(folder: str) -> None:
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    network = Network()
    network.nodes.append(helper.make_node("Identity", [network.classify("image")], ["logits"]))
    used = {name for node in network.nodes for name in node.input}
    graph = helper.make_graph(
        network.nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if name in used],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    onnx.save(model, Path(folder, "resnet18.onnx"))


if __name__ == "__main__":
    main(*sys.argv[1:])
