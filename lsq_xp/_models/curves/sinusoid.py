"""Sine waves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._arrays.aliases import Namespace
from ..._kernels import Column, Entry, Value
from ..._kernels.bounded import Limits
from ..._kernels.composite import atan2
from ..._linalg.normalisation import Frame
from .description import Named
from .periodogram import PREVIEW_BITS, Wave, best_waves
from .ready import Ready
from .starts import Family, Search

# Noise may pass for a wave in so many fits.
_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Sinusoid(Ready):
    """``y = amplitude * sin(2 * pi * frequency * x + phase) + offset``.

    Frequencies are searched between their bounds, or else up to the sampling rate within runs of
    x. A search that would be too long is ``NO_SOLUTION``: narrow the bounds. Of exact aliases it
    gives the lowest. The amplitude is positive, and the phase within pi of zero.
    """

    names = ("amplitude", "frequency", "phase", "offset")
    linear, positive, tied = ("amplitude", "offset"), ("frequency",), ("phase",)
    search_bits = PREVIEW_BITS

    def formula(self, xp: Namespace, x: Sequence[Column], values: Sequence[Value]) -> Column:
        amplitude, frequency, phase, offset = values
        return amplitude * xp.sin(math.tau * frequency * x[0] + phase) + offset

    def starts(self, search: Search) -> list[Family]:
        """The best of the periodogram's peaks, as far as the bounds and fixed values allow it."""
        xp, form, (low, high) = search.xp, search.form, _ends(search, "frequency")
        if search.limits["frequency"].low is None:
            low = xp.where(high > 0, xp.maximum(low, 0.0), low)
        sizes = Limits(xp.maximum(xp.maximum(low, -high), 0.0), xp.maximum(high, -low))
        # They may allow only the opposite phase, with a negative amplitude.
        may_turn = form.is_pinned or form.is_constrained(self.names.index("amplitude"))
        turns = (0.0, math.pi) if may_turn else (0.0,)

        def rate(wave: Wave) -> list[Entry]:
            is_negative = (wave.frequency > high) | (search.given.get("frequency", 0.0) < 0)
            sign, entries = xp.where(is_negative, -1.0, 1.0), []
            for turn in turns:
                phase = atan2(xp, wave.cosine, sign * wave.sine) + turn
                point = [sign * wave.frequency, _wrapped(xp, phase) if turn else phase]
                point = _pinned(search, *point) if form.is_pinned else point
                free = [point[k - 1] for k in form.nonlinear]
                entries.append(Entry(-search.objective(free), point))
            return entries

        return [
            Family(1, {"frequency": frequency, "phase": phase}, may_lead=not k, is_final=True)
            for k, (frequency, phase) in enumerate(best_waves(search, sizes, rate, len(turns)))
        ]

    def is_a_guess(
        self, xp: Namespace, found: Named, limits: Mapping[str, Limits], frame: Frame, left: Value
    ) -> Value:
        """The further a search has to go for its wave, the more chances noise has had.

        The k-th distinct frequency gets 1 / k log^2 k of the false alarms, which has a finite sum.
        """
        if "frequency" not in found:
            return xp.lift(False)
        nearest = limits["frequency"].clip(xp, xp.lift(0.0))
        place = 1.0 + xp.abs(found["frequency"] - nearest) * (frame.highs[0] - frame.lows[0])
        tests = place * xp.log(1.0 + place) ** 2
        spare = xp.astype(frame.rows - len(self.names), xp.dtype)
        return (spare > 0) & (xp.log(tests / _FALSE_ALARMS) + 0.5 * spare * xp.log(left) > 0)

    def canonical(self, xp: Namespace, values: Named) -> Named:
        amplitude, phase = values["amplitude"], values["phase"]
        turned = xp.where(phase > 0, phase - math.pi, phase + math.pi)
        return {"amplitude": xp.abs(amplitude), "phase": xp.where(amplitude < 0, turned, phase)}

    def shifted(self, xp: Namespace, values: Named, by: Value) -> Named:
        return {"phase": _wrapped(xp, values["phase"] + math.tau * values["frequency"] * by)}


def _wrapped(xp: Namespace, angle: Value) -> Value:
    return atan2(xp, xp.sin(angle), xp.cos(angle))


def _ends(search: Search, name: str) -> tuple[Value, Value]:
    """Its bounds, with inf for an open side. A fixed value is both of them."""
    if search.form.has("fixed", search.form.names.index(name)):
        return search.given[name], search.given[name]
    lift, (low, high) = search.xp.lift, search.limits[name]
    return lift(-math.inf if low is None else low), lift(math.inf if high is None else high)


def _pinned(search: Search, frequency: Value, phase: Value) -> list[Value]:
    """The nearest wave whose phase at x = 0 is within its limits.

    Far from there, the least change of the frequency makes up for any change of that phase.
    """
    xp, (low, high), descent = search.xp, _ends(search, "phase"), search.descent
    middle = Limits(low + math.pi, high - math.pi).clip(xp, xp.lift(0.0))
    middle = xp.where(high - low > math.tau, middle, (low + high) / 2)
    mean = descent.frame.origins[0] - descent.start.context.x_origin[0]
    free = middle + _wrapped(xp, phase - math.tau * frequency * mean - middle)
    x, allowed = (
        search.column(0) - descent.start.context.x_origin[0],
        Limits(low, high).clip(xp, free),
    )
    change = (free - allowed) * search.total(x) / (math.tau * search.total(x * x))
    return [Limits(*_ends(search, "frequency")).clip(xp, frequency + change), allowed]
