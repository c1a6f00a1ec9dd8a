"""A program's profile in words and figures. They are shares and ratios: its time is the run's."""

from collections import defaultdict

from ..ir.hardware import Hardware
from ..ir.nest import Nest
from ..ir.open_sizes import flops as typical_flops
from ..ir.open_sizes import moved_bytes
from ..ir.steps import Annotate, Steps
from ..measure.profile import Profile, Samples
from .limits import MEANINGS, repetitions, shares
from .listing import Json, covered
from .units import counted, digits
from .verdict import SIDE_BY_SIDE_NOISE, is_tie

_NEAR, _IDLE = 0.6, 0.25  # of a peak; of the threads' time
_DISTORTED, _SHORT_S = 0.1, 1e-5
_OTHER_ARITHMETIC = "That includes functions and comparisons, while the peak is of multiply-adds"
OUTSIDE = "outside the loops"


def measured(nest: Nest, hardware: Hardware, profile: Profile) -> Json:
    samples = profile.samples if isinstance(profile.samples, Samples) else None
    spent, stages = samples.shares if samples else {}, defaultdict[str, float](float)
    for origin, share in spent.items():
        stages[origin.stage] += share
    ranked = [
        *sorted(stages.items(), key=lambda x: -x[1]),
        *[(OUTSIDE, max(0, 1 - sum(spent.values())))] * bool(samples),
    ]
    without = sorted(profile.without.items(), key=lambda x: 0 if isinstance(x[1], str) else -x[1])
    return {
        "limit": _limit(nest, hardware, profile, samples),
        "stages": [{"name": name, "value": share} for name, share in ranked],
        "lines": [sum(spent.get(origin, 0) for origin in line) for line in covered(nest)],
        "sampling": _sampling(profile.samples),
        "without": [{"name": _named(steps), "value": _effect(ratio)} for steps, ratio in without],
    }


def _limit(nest: Nest, hardware: Hardware, profile: Profile, samples: Samples | None) -> str:
    """A roof that it is near, or idle threads. Far from those, only the model can tell why."""
    graph, peaks, roofs, reached = nest.graph, profile.peaks, {}, []
    moved = moved_bytes(graph)
    done = sum(stage.node.flops for stage in nest.stages) / max(1, graph.flops)
    flops = typical_flops(graph) * min(1, done)  # Winograd's are fewer
    if peaks and flops and not nest.needed:  # what a mask skips is not done
        roofs["arithmetic"] = flops / profile.latency_s / 1e9 / peaks.peak_for(graph)[0]
        reached.append(f"{roofs['arithmetic']:.0%} of the peak arithmetic")
    if peaks and moved > hardware.l3_bytes:
        roofs["memory"] = moved / profile.latency_s / 1e9 / peaks.bandwidth_gbs
        reached.append(f"{roofs['memory']:.0%} of the memory bandwidth")
    said = [f"It reaches {' and '.join(reached)}"] if reached else []
    idle = 1 - samples.threads / profile.cores if samples else 0
    if samples:
        said.append(f"On average {samples.threads:.1f} of {counted(profile.cores, 'thread')} work")
    causes = shares(nest, hardware)
    if samples and not samples.disturbed:  # then the model need not guess at the threads
        causes.pop("idle threads", None)
    cause, roof = next(iter(causes), ""), max(roofs, key=roofs.__getitem__, default="")
    rival = (1 - idle) * causes.get(cause, 0) / (sum(causes.values()) or 1)
    if roofs.get(roof, 0) >= _NEAR:
        said.insert(0, f"What limits it, measured: {roof}")
    elif samples and profile.latency_s < _SHORT_S and sum(samples.shares.values()) < 1 - _IDLE:
        said.insert(0, "What limits it, measured: the call itself, since the work is so short")
    elif samples and not samples.disturbed and idle >= max(_IDLE, rival - 0.05):
        said.insert(0, "What limits it, measured: idle threads")
    elif cause:
        meaning = _OTHER_ARITHMETIC if cause == "arithmetic" else MEANINGS.get(cause)
        said[:0] = filter(None, (f"What limits it, modelled: {cause}", meaning))
    return " ".join(f"{sentence}." for sentence in (*said, *repetitions(nest)))


def _sampling(samples: Samples | str) -> str:
    if isinstance(samples, str):
        return samples
    said = (
        f"From {samples.ticks:,} samples of the program counter on this machine, with warm caches."
    )
    if samples.disturbed:
        said += " The machine was busy, so the threads waited more than usual."
    if samples.slowdown > 1 + _DISTORTED:
        said += f" Meanwhile a call took {digits(samples.slowdown)}× its usual time."
    return said


def _named(steps: Steps) -> str:
    first, others = steps[0], len(steps) - 1
    if others and isinstance(first, Annotate):
        return f"mark {len(steps)} loops as {first.annotation}"
    return str(first) + f", and {others} more like it" * bool(others)


def _effect(ratio: float | str) -> str:
    if isinstance(ratio, str):
        return ratio
    if is_tie(ratio, 1, SIDE_BY_SIDE_NOISE):
        return "a tie"
    return f"{digits(max(ratio, 1 / ratio))}× {'slower' if ratio > 1 else 'faster'}"
