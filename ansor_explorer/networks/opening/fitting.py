"""The formula of the open sizes that gives a number at every probe."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from math import prod

import numpy as np
from ml_dtypes import finfo

from ...ir.expr import Call, Cast, Const, Expr, Op, Size
from ...ir.formulas import Open, opened, same, size_variable, value_of
from ...ir.open_sizes import Sizes

Values = tuple[int, ...]  # one for each probe
_MOST_FACTORS, _LONGEST_STRIDE, _WIDEST_WINDOW = 12, 64, 64


class Ambiguous(Exception):
    """Its `args` are two formulas that both fit. A probe at which they differ will tell."""


class Fitter:
    """Extents come first. One such as `(h + 1) // 2` is then a factor of later numbers."""

    def __init__(self, probes: Sequence[Sizes], extents: Iterable[Values]) -> None:
        self._probes, self._known = probes, dict[Values, int]()
        self._factors = [opened(size_variable(name)) for name in probes[0]]
        for values in dict.fromkeys(extents):
            if (extent := self.whole(values)) is None:
                extent = self._known[values] = self._strided(values)
            if isinstance(extent, Open) and (len(extent.sum) > 1 or "//" in str(extent)):
                plain = all(len(product) < 2 for product in extent.sum)
                if plain and not any(same(extent, factor) for factor in self._factors):
                    self._factors.append(extent)

    def whole(self, values: Values) -> int | None:
        if len({*values}) == 1:
            return values[0]
        if values not in self._known:
            products = [*self._products(3)]
            sums = combinations(self._products(2), 2) if len(values) > 3 else ()
            fits = (self._linear(values, terms) for terms in (*zip(products), *sums))
            if (found := next((each for each in fits if each is not None), None)) is None:
                return None
            self._known[values] = found
        return self._known[values]

    def real(self, values: Sequence[float], dtype: str) -> Expr | None:
        """A multiple of a count, of its inverse as in a mean, or of its inverse root."""
        for count in self._products(3):
            size: Expr = Cast((Size(2, formula=count.expr),), dtype)
            forms = {1: ("*", size), -1: ("/", size), -0.5: ("/", Call("sqrt", (size,), dtype))}
            for power, (op, operand) in forms.items():
                factors = np.divide(values, np.array(self._at_probes(count), float) ** power)
                if np.allclose(factors, factors[0], 4 * float(finfo(dtype).eps), 0):
                    return Op(op, (Const(float(f"{factors[0]:.7g}"), dtype), operand), dtype)  # type: ignore[arg-type]
        return None

    def _products(self, degree: int) -> Iterator[Open]:
        factors = (
            self._factors[: len(self._probes[0])]
            + self._factors[len(self._probes[0]) :][-_MOST_FACTORS:]
        )
        for count in range(1, degree + 1):
            yield from map(prod, combinations_with_replacement(factors, count))

    def _at_probes(self, formula: Open) -> Values:
        return tuple(value_of(formula.expr, sizes) for sizes in self._probes)

    def _linear(self, values: Values, terms: Sequence[Open]) -> int | None:
        columns = np.array([*map(self._at_probes, terms), [1] * len(values)], float).T
        *weights, rest = map(round, np.linalg.lstsq(columns, np.array(values, float))[0])
        formula = sum(weight * term for weight, term in zip(weights, terms)) + rest
        fits = isinstance(formula, Open) and self._at_probes(formula) == values
        return formula if fits else None

    def _strided(self, values: Values) -> int:
        """As after a convolution: `(factor + offset) // stride`, with the least stride."""
        for stride in range(2, _LONGEST_STRIDE + 1):
            found = []
            for factor in self._factors:
                assert isinstance(factor, Open)
                gaps = [v * stride - f for v, f in zip(values, self._at_probes(factor))]
                offsets = range(max(gaps), min(gaps) + stride)
                found += [(factor + k) // stride for k in offsets if abs(k) <= _WIDEST_WINDOW]
            if rivals := [each for each in found if not same(each, found[0])]:
                raise Ambiguous(found[0], rivals[-1])
            if found:
                return found[0]
        raise LookupError(values)
