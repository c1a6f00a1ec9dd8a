"""Run under oclgrind, which prints every race and every access out of bounds that it sees."""

from functools import partial
from random import Random

from checking import check
from gpu_programs import best_sketch, constructed, graph_of, space_for

from ansor_explorer.backend.lowering.build import build
from ansor_explorer.backend.lowering.gpu_code import GpuCode
from ansor_explorer.backend.lowering.lower import lower
from ansor_explorer.backend.runtime.opening import open_device
from ansor_explorer.backend.targets.target import resolve

CASES = [
    ("tile, cache read", "conv2d:1,6,6,4,8,3,1,1", "ansor"),
    ("special location", "winograd_conv2d:1,4,4,2,4", "ansor"),
    ("cross-thread, fused", "softmax:3,70", "ansor"),
    ("cross-thread, one result for each block", "norm:2,9,11", "ansor"),
    ("thread tile, padded", "matmul:61,29,19", "default"),
    ("reduction across blocks", "norm:1,64,64", "default"),
]

say = partial(print, flush=True)
machine = resolve("opencl")
say(machine.hardware.name)
large = resolve({"kind": "cuda", "arch": "sm_90"})  # the simulator has just one compute unit
for rule, workload, policy in CASES:
    sketch = best_sketch(space_for(workload, policy, large))
    program = constructed(sketch) if policy == "default" else sketch.sample(1, Random(0))[0]
    say(f"{rule}: {check(graph_of(workload), program.steps, machine).status}")

say("without barriers")
graph, device = graph_of("matmul:16,16,2"), open_device(machine)
steps = constructed(best_sketch(space_for("matmul:16,16,2", "default", large))).steps
code = build(graph, lower(graph, steps, machine.hardware), machine).module
broken = GpuCode(code.source.replace("barrier(CLK_LOCAL_MEM_FENCE);", ""), code.plans)
tensors = [device.allocate(graph[name].shape, "float32") for name in graph.params]
device.call(device.load(broken, "main"), tensors, ())
