"""How much of a call ONNX Runtime spends on changing layouts, by its own profiler.

It runs 2D convolutions with the channels in blocks (NCHWc). Alone in a graph, a convolution gets a
node that reorders its input and one that reorders its output, and both run in every call.
"""

import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import onnxruntime
from cases import Case

REORDERS = "ReorderInput", "ReorderOutput"


def layout_share(case: Case, seconds: float = 1.0) -> float:
    """The reordering nodes' share of the time in all nodes: the median of the later calls."""
    sessions, open_session = [], onnxruntime.InferenceSession
    with TemporaryDirectory() as folder:

        def profiled(model, options, providers):
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            sessions.append(open_session(model, options, providers))
            return sessions[-1]

        with patch.object(onnxruntime, "InferenceSession", profiled):
            call = case.library_calls()["ONNX Runtime"]
        end = time.perf_counter() + seconds
        for count in range(2000):
            call()
            if count >= 8 and time.perf_counter() > end:
                break
        events = json.loads(Path(sessions[0].end_profiling()).read_text())

    nodes = defaultdict(list)  # the microseconds of each node in each call
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            nodes[event["args"]["op_name"], event["name"]].append(event["dur"])
    shares = [
        sum(took for (operator, _), took in zip(nodes, times) if operator in REORDERS) / sum(times)
        for times in zip(*nodes.values())
        if any(times)
    ]
    return median(shares[len(shares) // 2 :])
