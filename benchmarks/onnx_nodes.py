"""ONNX's own node tests, each imported, built from its tasks' first programs, and compared.

    python benchmarks/onnx_nodes.py                      # all
    python benchmarks/onnx_nodes.py 'lstm|resize'        # those whose names match

A test passes if every task passes the check of a search, the network passes its own, and the
outputs are those that ONNX expects. An input that decides a shape is made an initializer.
"""

import argparse
import json
import multiprocessing
import re
import time
import warnings
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ml_dtypes import finfo
from onnx.backend.test.case.node import collect_testcases

from ansor_explorer import Error, Network
from ansor_explorer.backend.lowering.build import build
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets.target import resolve
from ansor_explorer.measure.cases import make_cases
from ansor_explorer.measure.expected import WrongAnswer
from ansor_explorer.measure.harness import Harness
from ansor_explorer.networks.assembly import assemble
from ansor_explorer.networks.kernel import NetworkKernel
from ansor_explorer.networks.onnx.importing import from_onnx
from ansor_explorer.networks.onnx.runtimes import RUNTIME, example_of
from ansor_explorer.networks.onnx.tensors import NotFixed, is_supported
from ansor_explorer.search.guesses import first_guesses

LIMIT_S = 90
PASSED = {}  # many tests have tasks in common
OUTCOMES = {
    "right": "right",
    "rounding": "outside the test's tolerance, but within 4 units in the last place of its scale",
    "as the runtime": "not what the test expects, but what ONNX Runtime gives",
    "type": "refused: strings, or numbers of under 16 bits that NumPy lacks",
    "refused": "refused on import, for another reason",
    "caught": "refused by a check, after import",
    "wrong": "wrong",
    "crashed": "crashed or hung",
    "not tensors": "left out: sequences or optional values go in or out",
}


def arrays(values):
    protos = (onnx.TensorProto,)
    return [
        onnx.numpy_helper.to_array(x) if isinstance(x, protos) else np.asarray(x) for x in values
    ]


def imported(model, inputs):
    """The parts, and the inputs that are left once those that decide a shape are fixed."""
    shapes = {name: x.shape for name, x in inputs.items() if x.size}
    try:
        return from_onnx(model.SerializeToString(), shapes), inputs
    except NotFixed as error:
        whole = {name for name in error.inputs if inputs[name].dtype.kind != "f"}
        fixed = whole or error.inputs
    for name in fixed:
        model.graph.initializer.append(onnx.numpy_helper.from_array(inputs[name], name))
    model.ir_version = max(4, model.ir_version)
    return imported(model, {name: x for name, x in inputs.items() if name not in fixed})


def checked_kernel(parts, machine):
    programs = {}
    for task in Network(parts)._definitions():
        graph, hardware = task.graph, machine.hardware
        if graph in PASSED:
            programs[task.name] = PASSED[graph]
            continue
        [steps] = first_guesses(graph, hardware, 1) or [()]
        harness = Harness(graph, make_cases(graph, task.constants, 0), open_device(machine), False)
        try:
            harness.check(build(graph, lower(graph, steps, hardware), machine), lambda run: run)
        except WrongAnswer as wrong:
            raise Error(f"{task.name}: {wrong}") from None
        programs[task.name] = PASSED[graph] = steps
    kernel = NetworkKernel(parts, assemble(parts, programs, machine), machine)
    kernel._check()
    return kernel


def outcome_of(case, machine):
    graph = case.model.graph
    if not all(each.type.HasField("tensor_type") for each in (*graph.input, *graph.output)):
        return "not tensors", ""
    given, expected = map(arrays, case.data_sets[0])
    try:
        parts, inputs = imported(case.model, dict(zip((x.name for x in graph.input), given)))
    except Exception as error:  # the importing process reports any as an `ax.Error`
        usual = all(is_supported(x.dtype) for x in (*given, *expected))
        return "refused" if usual else "type", str(error)
    try:
        got = checked_kernel(parts, machine)(*inputs.values())
    except Error as error:
        return "caught", str(error)
    got = got if isinstance(got, tuple) else (got,)
    if not (why := difference(got, expected, case)):
        return "right", ""
    if not difference(got, expected, case, units=4):
        return "rounding", why
    example, _ = example_of(case.model, case.model.SerializeToString(), [inputs])
    same = example.source == RUNTIME and not difference(got, example.outputs, case, units=4)
    return "as the runtime" if same else "wrong", why


def difference(got, expected, case, units=0):
    """Beyond the test's own tolerance, and so many units in the last place of the largest value."""
    try:
        for ours, theirs in zip(got, expected, strict=True):
            if "float" in theirs.dtype.name:
                scale = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=0)
                atol = case.atol + units * float(finfo(theirs.dtype).eps) * float(scale)
                assert ours.dtype == theirs.dtype
                ours, theirs = ours.astype(float), theirs.astype(float)
                np.testing.assert_allclose(ours, theirs, case.rtol, atol, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)
    except AssertionError as error:
        return str(error)
    return ""


def outcomes(cases, machine):
    """From a child process, which is replaced if a test ends it."""

    def work():
        for case in left:
            try:
                theirs.send(outcome_of(case, machine))
            except Exception as error:
                theirs.send(("crashed", repr(error)))

    left = deque(cases)
    while left:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        process.start()
        theirs.close()
        try:
            while left and ours.poll(LIMIT_S):
                outcome = ours.recv()
                yield left.popleft(), *outcome
            if left:
                yield left.popleft(), "crashed", "It hung."
        except EOFError:
            process.join()
            yield left.popleft(), "crashed", f"Exit code {process.exitcode}."
        finally:
            process.kill()


def report(results):
    counts = Counter(outcome for outcome, *_ in results.values())
    for outcome, words in OUTCOMES.items():
        print(f"{counts[outcome]:5} {words}")
    versions = f"onnx {onnx.__version__} and onnxruntime {onnxruntime.__version__}"
    print(f"{len(results):5} in all, with {versions}")
    for outcome in "rounding", "as the runtime", "refused", "caught", "wrong", "crashed":
        names = defaultdict(list)
        for name, (found, operator, _) in results.items():
            if found == outcome:
                names[operator].append(name)
        if listed := ", ".join(f"{op} ({len(each)})" for op, each in sorted(names.items())):
            print(f"\n{OUTCOMES[outcome]}: {listed}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="of the tests' names")
    parser.add_argument("--keep", type=Path, help="a file of the results so far, to go on from")
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no test after this")
    options, start = parser.parse_args(), time.monotonic()
    warnings.simplefilter("ignore")
    kept = options.keep and options.keep.exists()
    results, machine = json.loads(options.keep.read_text()) if kept else {}, resolve()
    cases = {case.name: case for case in collect_testcases(None)}
    chosen = [c for n, c in cases.items() if n not in results and re.search(options.pattern, n)]
    for case, outcome, why in outcomes(chosen, machine):
        plain = cases.get(case.name.partition("_expanded")[0], case)
        results[case.name] = outcome, plain.model.graph.node[-1].op_type, why.strip()[:600]
        if options.keep:
            options.keep.write_text(json.dumps(results))
        if time.monotonic() > start + options.seconds:
            print("There are tests left.")
            break
    report(results)


if __name__ == "__main__":
    main()
