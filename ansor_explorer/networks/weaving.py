"""The calls of a network's tasks, woven into the Relax code that is in no task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax

from ..errors import Error
from .parts import Call, Parts, Remainder, Script


def reshaped(builder: Any, value: Any, shape: Sequence[Any], dtype: object = None) -> Any:
    wanted = [*map(int, shape)]
    same = wanted == [*map(int, value.ty.shape)]
    return value if same else builder.emit(relax.op.reshape(value, wanted))


def weave(
    parts: Parts,
    emit: Callable[[Any, Call, Mapping[str, Any]], Any],
    read: Callable[[Any, Any, Sequence[Any], object], Any] = reshaped,
    more_params: Sequence[Any] = (),
) -> tvm.IRModule:
    """`emit(builder, call, values)` makes a call, and `read(builder, value, shape, dtype)` makes a
    tensor of its result for the remaining code.
    """
    if parts.sizes:
        raise Error(
            "A network with open sizes runs only on this machine's processor, from Python. For a "
            "GPU or a library, give each size a single value."
        )
    if parts.script:
        parts = replace(parts, remainder=_as_relax(parts.script))
    module, bindings, taken, given = tvm.ir.load_json(parts.remainder.code)
    builder, main = relax.BlockBuilder(module), module["main"]
    outside = dict(zip(taken, parts.remainder.taken))
    wanted = dict(zip(given, parts.remainder.given))
    values = {outside[param]: param for param in main.params}
    waiting = list(parts.calls)

    def tensor(name: str, ty: Any) -> Any:
        return read(builder, values[name], ty.shape, ty.dtype)

    def catch_up() -> None:
        """Make every call that has its arguments, and hand the results to the remaining code."""
        for call in list(waiting):
            if all(name in values or name in parts.weights for name in call.arguments):
                made = emit(builder, call, values) if call.task else values[call.arguments[0]]
                values[call.result] = made
                waiting.remove(call)
        for var, names in list(wanted.items()):
            if isinstance(names, str) and names in values:
                value = tensor(names, var.ty)
            elif isinstance(names, tuple) and all(name in values for name in names):
                value = relax.Tuple([*map(tensor, names, var.ty.fields)])
            else:
                continue
            builder.emit_normalized(relax.VarBinding(var, builder.normalize(value)))
            del wanted[var]

    builder._begin_binding_block()
    catch_up()
    for binding in bindings:
        builder.emit_normalized(binding)
        if binding.var in outside:
            values[outside[binding.var]] = binding.var
            catch_up()
    body = relax.SeqExpr([builder._end_block()], main.body.body)
    module = builder.get()
    params = [*main.params, *more_params]
    module["main"] = relax.Function(params, body, main.ret_ty, attrs=main.attrs)

    # Within a dataflow block, TVM makes a reshape a view.
    T = relax.transform
    tidy = [T.Normalize(), T.ConvertToDataflow(), T.DeadCodeElimination(["main"])]
    return tvm.transform.Sequential(tidy)(module)


def _as_relax(script: Script) -> Remainder:
    """A function that only returns what the tasks compute."""
    if script.foreign:
        name = script.foreign[0].name or "a result that does not depend on the inputs"
        raise Error(
            f"The network leaves {name} to its framework, so it runs only on this machine's "
            "processor, from Python. For a GPU or a library, import it through ONNX."
        )
    params, results = (
        [relax.Var(f"{stem}{at}", relax.TensorType(s.shape, s.dtype)) for at, s in enumerate(slots)]
        for stem, slots in (("x", script.inputs), ("y", script.outputs))
    )
    returned = relax.BlockBuilder().normalize(
        results[0] if len(results) == 1 else relax.Tuple(results)
    )
    main = relax.Function(
        params, relax.BlockBuilder().normalize(relax.SeqExpr([], returned)), returned.ty
    )
    module = tvm.IRModule({"main": main.with_attr("global_symbol", "main")})
    code = tvm.ir.save_json(tvm.runtime.convert([module, [], params, results]))
    taken, given = (tuple(slot.name for slot in each) for each in (script.inputs, script.outputs))
    return Remainder(code, taken, given, ())
