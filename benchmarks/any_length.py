"""Real models at lengths that change, against ONNX Runtime and `torch.compile(dynamic=True)`.

    python benchmarks/any_length.py [--seconds 120] [--keep DIR] [minilm] [distilgpt2]

It needs the extras `benchmark` and `torch`, and downloads the models.
"""

import argparse
import copy
import os
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import onnxruntime
import torch
from cases import ax, np, usable_cores
from hugging_face import flat
from huggingface_hub import hf_hub_download
from racing import race, speedup
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

TYPICAL = {"batch_size": [1, 8], "sequence_length": [16, 128]}
MIX = (1, 7), (1, 23), (1, 61), (1, 199), (2, 37), (3, 101), (5, 11), (13, 29), (4, 256)
PROMPT, TOKENS = "A search that is given two minutes must spend them where", 50


def session_of(path):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = usable_cores()
    return onnxruntime.InferenceSession(path, settings)


def minilm(seconds: float, folder: Path) -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    network, kept = ax.Network.from_onnx(path, shapes=TYPICAL), folder / "minilm.ansor"
    if not kept.exists():
        ax.tune(network, seconds=seconds, seed=0, path=kept, progress=False)
    ours, session = ax.load(kept, network).compile(), session_of(path)
    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    compiled, ratios = torch.compile(model, dynamic=True), []
    for shape in MIX:
        ids = np.random.default_rng(0).integers(1000, 30000, shape)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        calls = {
            "ours": partial(ours, *inputs.values()),
            "ONNX Runtime": partial(session.run, None, inputs),
            "compiled": partial(compiled, **{n: torch.from_numpy(x) for n, x in inputs.items()}),
        }
        for wanted in calls["ONNX Runtime"]()[0], calls["compiled"]()[0]:
            np.testing.assert_allclose(calls["ours"](), wanted, atol=1e-3)
        times = race(calls, rounds=3)
        ratios.append([speedup(times["ours"], times[peer]) for peer in [*calls][1:]])
        print(
            f"  {shape}: {median(times['ours']) * 1e3:.2f} ms", *(f"{x:.2f}×" for x in ratios[-1])
        )
    said = (f"{geometric_mean(x):.2f}× (least {min(x):.2f})" for x in zip(*ratios))
    print("| MiniLM |", " | ".join(said), "|")


def generated(step, ids, laps=None):
    """Greedy. `step` takes the new tokens and its own cache, and gives the logits and the cache."""
    tokens, cache = [], None
    for _ in range(TOKENS):
        start = time.perf_counter()
        logits, cache = step(ids, cache)
        tokens.append(int(logits[0, -1].argmax()))
        ids = torch.tensor([tokens[-1:]])
        if laps is not None:
            laps.append(time.perf_counter() - start)
    return tokens


def in_pytorch(model):
    def step(ids, cache):
        result = model(input_ids=ids, past_key_values=cache, use_cache=True)
        return result.logits.numpy(), result.past_key_values

    return step


def in_onnx_runtime(model, ids, path):
    """PyTorch's export of one step, for any number of new tokens and of earlier ones."""
    inputs = {"input_ids": ids[:, -3:], "past_key_values": model(ids[:, :-3]).past_key_values}
    (module, tensors), free = flat(model, inputs), torch.export.Dim.DYNAMIC
    if not path.exists():
        shapes = [({1: free}, *[{2: free}] * (len(tensors) - 1))]
        torch.onnx.export(module, tensors, path, dynamic_shapes=shapes, verbose=False)
    session, empty = session_of(path), [x[:, :, :0].numpy() for x in tensors[1:]]
    names = [each.name for each in session.get_inputs()]

    def step(ids, cache):
        logits, *cache = session.run(None, dict(zip(names, [ids.numpy(), *(cache or empty)])))
        return logits, cache

    return step


def distilgpt2(seconds: float, folder: Path) -> None:
    os.environ["ANSOR_EXPLORER_CACHE"] = str(cache := folder / "cache")
    model = AutoModelForCausalLM.from_pretrained(name := "distilbert/distilgpt2")
    ids = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    options, laps = {"seconds": seconds / 2, "progress": False}, []
    ours = in_pytorch(torch.compile(model, backend="ansor", dynamic=True, options=options))
    made = []

    def watched(*given):
        result = ours(*given)
        made.append(len([*cache.rglob("*")]))
        return result

    wanted = generated(in_pytorch(model), ids)
    assert generated(watched, ids, laps) == wanted
    print(
        f"  the first two tokens took {laps[0]:.0f} s and {laps[1]:.0f} s, and none of the others "
        f"over {max(laps[2:]):.2f} s. Those added {made[-1] - made[1]} files to the cache."
    )
    steps = {
        "ours": ours,
        "ONNX Runtime": in_onnx_runtime(model, ids, folder / "distilgpt2.onnx"),
        "compiled": in_pytorch(torch.compile(copy.deepcopy(model), dynamic=True)),
    }
    calls = {name: partial(generated, step, ids) for name, step in steps.items()}
    assert all(call() == wanted for call in calls.values())
    times = race(calls, rounds=3)
    said = (f"{speedup(times['ours'], times[peer]):.2f}×" for peer in [*calls][1:])
    print(
        f"| distilgpt2, {median(times['ours']) / TOKENS * 1e3:.1f} ms a token |", " | ".join(said)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["minilm", "distilgpt2"])
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--keep", type=Path, help="a folder in which searches are kept")
    given = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(usable_cores())
    with tempfile.TemporaryDirectory() as temporary:
        for model in given.models:
            {"minilm": minilm, "distilgpt2": distilgpt2}[model](
                given.seconds, given.keep or Path(temporary)
            )
