"""The ONNX models of the network benchmarks. The trained ones come from Hugging Face."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Builder:
    """Writes a convolutional network, with trained weights by name or with random ones."""

    def __init__(self, trained=None):
        self.trained, self.nodes, self.weights = trained, [], []
        self.random = np.random.default_rng(0)

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, name, shape, mean=0.0, spread=0.1):
        made_up = self.trained is None
        array = self.random.normal(mean, spread, shape) if made_up else self.trained[name]
        self.weights.append(numpy_helper.from_array(np.asarray(array, "float32"), name))
        return name

    def conv(self, x, name, norm, channels, filters, kernel, stride=1, groups=1):
        shape = filters, channels // groups, kernel, kernel
        w = self.weight(f"{name}.weight", shape, spread=np.prod(shape[1:]) ** -0.5)
        x = self.op("Conv", x, w, strides=[stride] * 2, pads=[kernel // 2] * 4, group=groups)
        means = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
        fixed = [self.weight(f"{norm}.{part}", filters, mean) for part, mean in means.items()]
        return self.op("BatchNormalization", x, *fixed)

    def classifier(self, x, channels, side):
        x = self.op("Flatten", self.op("GlobalAveragePool", x))
        w, b = self.weight("fc.weight", (1000, channels)), self.weight("fc.bias", 1000)
        graph = helper.make_graph(
            [*self.nodes, helper.make_node("Gemm", [x, w, b], ["logits"], transB=1)],
            "network",
            [helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, side, side))],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, (1, 1000))],
            self.weights,
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def resnet(depths, bottleneck, trained=None, side=224):
    net, channels = Builder(trained), 64
    x = net.op("Relu", net.conv("image", "conv1", "bn1", 3, 64, 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, depth in enumerate(depths):
        for block in range(depth):
            name, width = f"layer{layer + 1}.{block}", 64 << layer
            stride = 2 if layer and not block else 1
            convs = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y, inner = x, channels
            for n, (filters, *window) in enumerate(convs, 1):
                y = net.conv(y, f"{name}.conv{n}", f"{name}.bn{n}", inner, filters, *window)
                y, inner = net.op("Relu", y) if n < len(convs) else y, filters
            if inner != channels:
                names = f"{name}.downsample.0", f"{name}.downsample.1"
                x = net.conv(x, *names, channels, inner, 1, stride)
            x, channels = net.op("Relu", net.op("Add", y, x)), inner
    return net.classifier(x, channels, side)


def mobilenet_v2(side=224):
    net, channels = Builder(), 32
    limits = [net.weight(name, (), mean, 0) for name, mean in (("zero", 0), ("six", 6))]

    def conv(x, *sizes, clip=True):
        name = f"conv{len(net.nodes)}"
        x = net.conv(x, name, f"{name}.bn", *sizes)
        return net.op("Clip", x, *limits) if clip else x

    x = conv("image", 3, 32, 3, 2)
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
    for expansion, filters, blocks, first_stride in [*stages, (6, 160, 3, 2), (6, 320, 1, 1)]:
        for block in range(blocks):
            wide = channels * expansion
            y = conv(x, channels, wide, 1) if expansion > 1 else x
            y = conv(y, wide, wide, 3, 1 if block else first_stride, wide)
            y = conv(y, wide, filters, 1, clip=False)
            x, channels = net.op("Add", y, x) if block else y, filters
    return net.classifier(conv(x, channels, 1280, 1), 1280, side)


def _downloaded(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def _timm(name):
    from safetensors.numpy import load_file

    return load_file(_downloaded(f"timm/{name}.a1_in1k", "model.safetensors"))


def _image():
    return {"image": np.random.default_rng(1).standard_normal((1, 3, 224, 224), "float32")}


def _minilm(file="model"):
    ids = np.random.default_rng(1).integers(1000, 30000, (1, 128))
    mask = (np.arange(128) < 100).astype("int64")[None]
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return onnx.load(_downloaded("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")), inputs


MODELS = {
    "resnet18": lambda: (resnet([2, 2, 2, 2], False, _timm("resnet18")), _image()),
    "minilm": _minilm,
    "minilm_int8": lambda: _minilm("model_quantized"),
    "resnet50": lambda: (resnet([3, 4, 6, 3], True, _timm("resnet50")), _image()),
    "mobilenet_v2": lambda: (mobilenet_v2(), _image()),
}
"""Each gives a model and inputs for it, in the model's order."""
