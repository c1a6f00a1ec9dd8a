"""From an ONNX graph to a Relax function, node by node, with every shape known.

A node whose inputs are all known is computed now, and so is the shape of any tensor. Any other
takes the first of these that there is: our operator, TVM's converter, and its definition as a
function of simpler operators.
"""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
import tvm
from onnx import defs, helper, numpy_helper
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import _get_convert_map, onnx_input

from ...errors import DefinitionError, Error
from . import operators
from .operators import quantised
from .sized import as_formula
from .tensors import OPERATORS, NotFixed, Site, Subgraph, Tensor, is_supported

Scope = MutableMapping[str, Tensor | None]

_OUR_OPSET = 21  # in which our operators are written
_CONVERTERS = _get_convert_map()


class Converter:
    def __init__(self, model: Any, opens: bool = False) -> None:
        self._model, self.builder, self._opens = model, relax.BlockBuilder(), opens
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._opsets = _opsets(model)
        self._arguments: Mapping[str, Any] = {}  # the attributes of the function under way
        self._open = False  # whether some shape so far depends on the data

    def module(self, inputs: Mapping[str, np.ndarray]) -> tvm.IRModule:
        """Its `main` takes tensors like these."""
        params = {
            name: relax.Var(f"x{at}", relax.TensorType(x.shape, str(x.dtype)))
            for at, (name, x) in enumerate(inputs.items())
        }
        scope: Scope = {name: Tensor(self, var, frozenset([name])) for name, var in params.items()}
        self.builder.begin_scope([*params.values()])
        self.builder._begin_binding_block()
        results = self._graph(self._model.graph, scope)
        if not all(x.is_known or isinstance(x.value.ty, relax.TensorType) for x in results):
            raise DefinitionError("Its outputs must be tensors, not sequences or optional values.")
        if any(x.is_known and not x.array.size for x in results):
            raise DefinitionError("One of its outputs has no elements.")
        _check_dtypes(results)
        fields = [x.expression for x in results]
        result = self.builder.emit(fields[0] if len(fields) == 1 else relax.Tuple(fields))
        body = relax.SeqExpr([self.builder._end_block()], result)
        self.builder.end_scope()
        main = relax.Function([*params.values()], self.builder.normalize(body))
        self.builder.add_func(main.with_attr("global_symbol", "main"), "main")
        return self.builder.get()

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        def tensor(x: Any) -> Tensor | None:
            if isinstance(x, Tensor | None):
                return x
            dtype = "int64" if isinstance(x, list) else getattr(x, "dtype", inputs[0].dtype)
            return Tensor(self, np.asarray(x, dtype))

        plain = {name: x.encode() if isinstance(x, str) else x for name, x in attributes.items()}
        [result, *_] = self._convert(Site(kind, [*map(tensor, inputs)], plain, ["y"], _OUR_OPSET))
        return result

    def emit(self, expression: Any, *inputs: Tensor) -> Tensor:
        value = self.builder.normalize(expression)
        if isinstance(value, tvm.ir.GenericConst):
            return Tensor(self, value.value.numpy())
        is_data = isinstance(value.ty, relax.TensorType | relax.TupleType)
        if is_data and not isinstance(value, relax.Var | relax.Tuple):
            value = self.builder.emit(value)
        tensor = Tensor(self, value, frozenset().union(*(x.sources for x in inputs)))
        if tensor.is_static and 0 in tensor.shape:
            return Tensor(self, np.empty(tensor.shape, tensor.dtype))
        self._open |= isinstance(value.ty, relax.TensorType) and not tensor.is_static
        return tensor

    def _graph(self, graph: Any, scope: Scope) -> list[Any]:
        for weight in graph.initializer:
            scope[weight.name] = Tensor(self, numpy_helper.to_array(weight))
        self._nodes(graph.node, [each.name for each in graph.output], scope)
        return [scope[each.name] for each in graph.output]

    def _nodes(self, nodes: Sequence[Any], outputs: Sequence[str], scope: Scope) -> None:
        for node, wanted in _needed(nodes, outputs):
            try:
                results = self._node(node, wanted, scope)
                scope.update((x, results[at]) for at, x in enumerate(wanted) if x)
            except Exception as error:
                raise _located(error, node) from None

    def _node(self, node: Any, wanted: list[str], scope: Scope) -> Sequence[Any]:
        if missing := [name for name in node.input if name and name not in scope]:
            raise DefinitionError(f"It reads {missing[0]}, which nothing before it computes.")
        inputs = [scope[name] if name else None for name in node.input]
        attributes = {
            each.name: value
            for each in node.attribute
            if (value := self._attribute(each, scope)) is not None
        }
        domain = _domain(node)
        site = Site(node.op_type, inputs, attributes, wanted, self._opsets.get(domain, 1), domain)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, site, function.attribute_proto)
        results = quantised.in_integers(site) or self._convert(site)
        if site.kind == "DequantizeLinear" and not domain:
            return [replace(results[0], dequantised=site)]
        return results

    def _attribute(self, attribute: Any, scope: Scope) -> Any:
        if attribute.ref_attr_name:
            return self._arguments.get(attribute.ref_attr_name)
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return Subgraph(value, lambda given: self._graph(value, ChainMap(given, scope)))
        return tuple(value) if isinstance(value, list) else value

    def _convert(self, site: Site) -> Sequence[Any]:
        given = [x for x in site.inputs if x is not None]
        if all(x.is_known for x in given) and operators.can_be_folded(site):
            return self._sized(site, self._folded(site))
        if site.kind in ("Shape", "Size") and given[0].is_static:
            return self._sized(site, [OPERATORS[site.kind](site, *given)])
        _check_dtypes(given)
        if not self._open:
            for at in operators.SHAPING.get(site.kind, ()):
                if (x := site.padded(at + 1)[at]) and not x.is_known:
                    raise NotFixed(x.sources)
        if operators.is_widened(site) and any(map(_is_half, given)):
            return self._widened(site)
        if (ours := OPERATORS.get(site.kind)) and not site.domain:
            results = ours(site, *site.inputs) if all(x.is_static for x in given) else None
            if results is not None:
                return [results] if isinstance(results, Tensor) else results
        failure: Exception = DefinitionError("This operator is not supported.")
        known = site.kind in _CONVERTERS and site.domain in ("", "com.microsoft")
        if known and not operators.is_better_expanded(site):
            try:
                return self.by_tvm(site)
            except Exception as error:
                failure = error
        with suppress(defs.SchemaError):
            schema = defs.get_schema(site.kind, site.opset, site.domain)
            if function := _definition(schema, site):
                defaults = [each.default_value for each in schema.attributes.values()]
                return self._call(function, site, [each for each in defaults if each.name])
        raise failure

    def _widened(self, site: Site) -> Sequence[Any]:
        inputs = [x.astype("float32") if x and _is_half(x) else x for x in site.inputs]
        half = next(x.dtype for x in site.inputs if x and _is_half(x))
        results = list(self._convert(replace(site, inputs=inputs)))
        narrow = 1 if site.kind == "LayerNormalization" else len(results)  # not its statistics
        for at, x in enumerate(results[:narrow]):
            results[at] = x.astype(half) if x and x.dtype == "float32" else x
        return results

    def _folded(self, site: Site) -> Sequence[Any]:
        if site.kind == "Constant" and "value" in site.attributes:
            return [Tensor(self, numpy_helper.to_array(site.attributes["value"]))]
        results = iter(site.computed())
        return [Tensor(self, next(results)) if name else None for name in site.outputs]

    def _sized(self, site: Site, results: Sequence[Any]) -> Sequence[Any]:
        """Known results, which remember how to be computed if they may depend on open sizes."""
        from_shape = site.kind in ("Shape", "Size")
        if not (self._opens and (from_shape or any(x and x.unfolded for x in site.inputs))):
            return results
        shaping = range(3) if from_shape else operators.SHAPING.get(site.kind, ())
        data = {at: x for at, x in enumerate(site.inputs) if x and at not in shaping}

        @cache
        def computed() -> Sequence[Any]:
            unknown = {at: Tensor(self, self.builder.emit(x.expression)) for at, x in data.items()}
            inputs = [unknown.get(at, x) for at, x in enumerate(site.inputs)]
            return self._convert(replace(site, inputs=inputs))

        def unfolded(at: int) -> Any:
            if results[at].array.size <= 1 or all(x.array.size <= 1 for x in data.values()):
                return as_formula(self.builder, results[at].array)
            return computed()[at].expression

        return [x and replace(x, unfolded=partial(unfolded, at)) for at, x in enumerate(results)]

    def _call(self, function: Any, site: Site, defaults: Sequence[Any]) -> Sequence[Any]:
        scope: Scope = dict(zip(function.input, site.padded(len(function.input))))
        arguments = {each.name: self._attribute(each, scope) for each in defaults}
        outside = self._opsets, self._arguments
        self._opsets = self._opsets | _opsets(function)
        self._arguments = arguments | dict(site.attributes)
        try:
            wanted = [inner for inner, outer in zip(function.output, site.outputs) if outer]
            self._nodes(function.node, wanted, scope)
        finally:
            self._opsets, self._arguments = outside
        return [scope.get(name) for name in function.output]

    def by_tvm(self, site: Site) -> Sequence[Any]:
        given = [x for x in site.inputs if x is not None]
        shaping = operators.SHAPING.get(site.kind, ())
        plain = (
            (x and at in shaping and replace(x, unfolded=None)) or x
            for at, x in enumerate(site.inputs)
        )
        inputs = onnx_input(x and x.expression for x in plain)
        custom = {"name": site.kind, "num_outputs": len(site.outputs)}
        convert = _CONVERTERS[site.kind].get_converter(site.opset)
        value = convert(self.builder, inputs, {**site.attributes, "tvm_custom": custom}, [{}, {}])
        if not isinstance(value, relax.Expr):  # an optional value that is absent
            raise DefinitionError("This operator is not supported.")
        value = self.builder.normalize(value)
        if not isinstance(value.ty, relax.TupleType) or operators.makes_a_sequence(site):
            return [self.emit(value, *given)]
        if not isinstance(value, relax.Tuple):
            value = self.builder.emit(value)
        if any(site.outputs[len(value.ty.fields) :]):
            raise DefinitionError(f"Only {len(value.ty.fields)} of its outputs are supported.")
        return [self.emit(value[at], *given) if x else None for at, x in enumerate(site.outputs)]


def _is_half(x: Tensor) -> bool:
    return x.is_static and "float16" in x.dtype.name


def _check_dtypes(tensors: Sequence[Tensor]) -> None:
    """Weights may be of any type, as long as constant operators make something else of them."""
    if odd := [x.dtype for x in tensors if x.is_static and not is_supported(x.dtype)]:
        raise DefinitionError(f"Tensors of {odd[0]} are not supported.")


def _opsets(holder: Any) -> dict[str, int]:
    return {_domain(each): each.version for each in holder.opset_import}


def _domain(holder: Any) -> str:
    """The standard one has two names."""
    return "" if holder.domain == "ai.onnx" else holder.domain


def _needed(nodes: Sequence[Any], outputs: Sequence[str]) -> list[tuple[Any, list[str]]]:
    """The nodes that the outputs depend on, each with "" for an output that nothing reads."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append((node, [name * (name in needed) for name in node.output]))
            needed |= _reads(node) - {""}
    return kept[::-1]


def _reads(node: Any) -> set[str]:
    graphs = [each.g for each in node.attribute if each.HasField("g")]
    inner = [_reads(each) for graph in graphs for each in graph.node]
    return {*node.input, *(each.name for graph in graphs for each in graph.output)}.union(*inner)


def _definition(schema: Any, site: Site) -> Any:
    """The operator as a function, if ONNX defines it so."""

    def version(versions: Sequence[int]) -> int:
        return max((each for each in versions if each <= site.opset), default=min(versions))

    if schema.has_context_dependent_function:
        types = [
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            if x is not None
            else onnx.TypeProto()
            for x in site.inputs
        ]
        code = schema.get_context_dependent_function_with_opset_version(
            version(schema.context_dependent_function_opset_versions),
            site.node().SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    elif schema.has_function:
        code = schema.get_function_with_opset_version(version(schema.function_opset_versions))
    else:
        return None
    return onnx.FunctionProto.FromString(code) if code else None


def _located(error: Exception, node: Any) -> Error:
    """The error, with the node in front of it."""
    where = f"{node.op_type} {node.name!r}" if node.name else node.op_type
    if not isinstance(error, Error):
        error = DefinitionError(f"It cannot be converted. {type(error).__name__}: {error}")
    error.args = (f"In {where}: {error}",)
    return error
