"""Hugging Face models as they come, against `torch.compile`, ONNX Runtime and OpenVINO.

    python benchmarks/hugging_face.py [--seconds 120] [--keep DIR] [--phase PHASE] [NAME ...]

It needs the extras `benchmark` and `torch`, and downloads the models. With `--keep`, the phases
`export` (to ONNX, and by `torch.compile`), `tune` and `race` can run one at a time.
"""

import argparse
import copy
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from cases import ax, in_a_new_process, np, usable_cores
from racing import race, speedup

WORDS = "A search that is given two minutes must spend them where the time of the network goes. "


def minilm(tokens: int) -> tuple:
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    encode = AutoTokenizer.from_pretrained(name)
    inputs = encode(WORDS * 30, truncation=True, max_length=tokens, return_tensors="pt")
    return AutoModel.from_pretrained(name), inputs


def gpt2_step() -> tuple:
    """One token after 32, which are in the cache."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name := "distilbert/distilgpt2")
    ids = AutoTokenizer.from_pretrained(name)(WORDS * 3, return_tensors="pt").input_ids
    return model, {
        "input_ids": ids[:, 32:33],
        "past_key_values": model(ids[:, :32]).past_key_values,
    }


def classifier(name: str) -> tuple:
    from transformers import AutoModelForImageClassification
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    image = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype="uint8")
    inputs = AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt")
    return AutoModelForImageClassification.from_pretrained(name), inputs


def whisper_encoder() -> tuple:
    from transformers import AutoFeatureExtractor, AutoModel

    sound, name = np.random.default_rng(0).normal(0, 0.1, 16000 * 5), "openai/whisper-tiny"
    features = AutoFeatureExtractor.from_pretrained(name)
    inputs = features(sound, sampling_rate=16000, return_tensors="pt")
    return AutoModel.from_pretrained(name).encoder, inputs


MODELS = {
    **{f"minilm-{tokens}": partial(minilm, tokens) for tokens in (16, 64, 256)},
    "distilgpt2": gpt2_step,
    "vit": partial(classifier, "google/vit-base-patch16-224"),
    "resnet50": partial(classifier, "microsoft/resnet-50"),
    "whisper": whisper_encoder,
}


def flat(model, inputs) -> tuple:
    """The other tools take and give tensors alone, so they get a wrapper. We get none."""
    import torch

    cache = inputs.get("past_key_values")
    names = [name for name in inputs if name != "past_key_values"]

    def tensors_of(cache) -> list:
        return [x for layer in cache.layers for x in (layer.keys, layer.values)] if cache else []

    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            given, rest = dict(zip(names, tensors)), iter(tensors[len(names) :])
            if cache:
                own = given["past_key_values"] = copy.copy(cache)
                own.layers = [copy.copy(layer) for layer in cache.layers]
                for layer in own.layers:
                    layer.keys, layer.values = next(rest), next(rest)
            results = self.model(**given)
            plain = [x for x in results.values() if torch.is_tensor(x)]
            return (*plain, *tensors_of(results.get("past_key_values")))

    return Flat().eval(), (*(inputs[name] for name in names), *tensors_of(cache))


def peers(module, tensors: tuple, onnx: Path) -> dict:
    import onnxruntime
    import openvino
    import torch

    settings, arrays = onnxruntime.SessionOptions(), [x.contiguous().numpy() for x in tensors]
    settings.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(onnx, settings)
    feeds = {each.name: x for each, x in zip(session.get_inputs(), arrays, strict=True)}
    hints = {"INFERENCE_NUM_THREADS": usable_cores(), "INFERENCE_PRECISION_HINT": "f32"}
    hints |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_HYPER_THREADING": True}
    request = openvino.Core().compile_model(onnx, "CPU", hints).create_infer_request()
    return {
        "PyTorch": partial(module, *tensors),
        "`torch.compile`": partial(torch.compile(module), *tensors),
        "ONNX Runtime": partial(session.run, None, feeds),
        "OpenVINO": partial(request.infer, arrays, share_inputs=True, share_outputs=True),
    }


def one_model(name: str, seconds: float, folder: Path, phases: list[str]) -> dict:
    import torch

    torch.set_grad_enabled(False)
    torch.set_num_threads(usable_cores())
    model, inputs = MODELS[name]()
    (module, tensors), onnx, path = (
        flat(model, inputs),
        folder / f"{name}.onnx",
        folder / f"{name}.ansor",
    )
    if "export" in phases:
        torch.onnx.export(module, tensors, onnx, verbose=False)
        torch.compile(module)(*tensors)
    if phases == ["export"]:
        return {}
    start = time.perf_counter()
    network = ax.Network.from_torch(model, inputs)
    import_s = time.perf_counter() - start
    if "tune" in phases:
        path.unlink(missing_ok=True)
        run = ax.tune(network, seconds=seconds, seed=0, path=path, progress=False)
        first_s = import_s + run.trials["elapsed_s"].min()
        lines = [line for line in str(run).splitlines() if line.startswith("The whole network")]
        print(f"{name}: the first trial came after {first_s:.1f} s.", *lines, flush=True)
    if "race" not in phases:
        return {}
    run = ax.load(path, network)
    ours, theirs = partial(run.compile(), **inputs), peers(module, tensors, onnx)
    got, wanted = ours(), theirs["PyTorch"]()
    pairs = zip(got if isinstance(got, tuple) else [got], wanted, strict=True)
    error = max(((a - b).abs().max() / b.abs().max()).item() for a, b in pairs)
    for call in theirs.values():
        call()
    times = race({"ours": ours, **theirs}, rounds=5)
    ratios = {peer: speedup(times["ours"], times[peer]) for peer in theirs}
    facts = (
        len(network.tasks),
        len(run.trials),
        f"{1e3 * median(times['ours']):.3g}",
        f"{error:.0e}",
    )
    return {"facts": facts, "ratios": ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=[*MODELS], help=f"of {', '.join(MODELS)}")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--keep", type=Path, help="a folder for the run files and the ONNX files")
    parser.add_argument("--phase", action="append", choices=["export", "tune", "race"])
    given, lowest = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        folder, phases = given.keep or Path(temporary), given.phase or ["export", "tune", "race"]
        for name in given.models:
            if result := in_a_new_process(one_model, name, given.seconds, folder, phases):
                ratios = result["ratios"]
                if not lowest:
                    print(f"| Model | Tasks | Trials | ms | Error | × {' | × '.join(ratios)} |")
                figures = *result["facts"], *(f"{ratio:.2f}" for ratio in ratios.values())
                print(f"| {name} | {' | '.join(map(str, figures))} |", flush=True)
                lowest.append(min(ratios.values()))
    if lowest:
        print(f"\nAgainst the fastest peer: geometric mean {geometric_mean(lowest):.2f}.")


if __name__ == "__main__":
    main()
