"""Which of a bag's images make its frames, and whether every topic covers their times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from armkit.helpers.camera import FloatArray
from armkit.helpers.demos.importing.bags.series import Series
from armkit.helpers.demos.importing.sequences import TOLERANCE, loses_too_many, nearest, unmatched_warning
from armkit.helpers.errors import ArmkitError

_LATEST_START = 3.0
"""Seconds. A recorder takes a while to find each topic, and the arm has usually not moved by then."""
_SLOWEST_FINGERS = 0.5
_OTHER_CLOCK = 0.5
"""Seconds by which two topics' delays may differ. More than that is no delay, but another clock."""
_CLOCK_FIX = (
    "If the stamps are wrong, add --clock recorder to use the times at which the messages were recorded."
)


class Stream(NamedTuple):
    """An image topic's times."""

    times: FloatArray
    delay: float
    """How long after its stamp an image was usually recorded."""

    @property
    def period(self) -> float:
        return float(np.median(np.diff(self.times)))


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Each field is the flag of that name."""

    tolerance: float = TOLERANCE
    max_gap: float = 0.25
    clock: str = "stamps"

    def describe(self) -> str:
        return (
            f"Times: from the {self.clock} (--clock); images matched within {self.tolerance:g} s "
            f"(--tolerance), and poses interpolated over at most {self.max_gap:g} s (--max-gap)"
        )

    def frames(
        self, images: Mapping[str, Stream], poses: Sequence[Series], fingers: Sequence[Series]
    ) -> tuple[dict[str, NDArray[np.intp]], list[str]]:
        """For each image topic, which of its messages is in each frame; and warnings of what is left out.

        The first topic sets the frames' times, unless another is clearly slower.
        """
        measured = [*poses, *fingers]
        delays = {name: stream.delay for name, stream in images.items()}
        _check_clocks(delays | {series.name: series.delay for series in measured})
        for topic, stream in images.items():
            self._check_images(topic, stream)
        slowest = max(stream.period for stream in images.values())
        lead_topic, (lead, _) = next(item for item in images.items() if item[1].period >= 0.8 * slowest)
        clocks = {name: stream.times for name, stream in images.items()}
        clocks |= {series.name: series.times for series in measured}
        self._check_ends(clocks, slowest)
        is_inside = np.diff(lead, prepend=-np.inf) > 0
        for name, times in clocks.items():
            slack = self.tolerance if name in images else 1e-6
            is_inside &= (lead >= times[0] - slack) & (lead <= times[-1] + slack)
        warnings = self._lost_ends(clocks, lead, lead[is_inside]) if is_inside.any() else []
        lead = lead[is_inside]
        for series in measured:
            # Many grippers report only a few times a second.
            is_slow = series in fingers and series.period < _SLOWEST_FINGERS
            _check_gaps(series, lead, max(self.max_gap, 2 * series.period) if is_slow else self.max_gap)
        chosen, matched = {}, np.ones(len(lead), bool)
        for topic, (times, _) in images.items():
            chosen[topic] = nearest(times, lead)
            matched &= abs(times[chosen[topic]] - lead) <= self.tolerance + 1e-6
            if loses_too_many(matched):
                raise ArmkitError(
                    f"only {matched.sum()} of the {len(is_inside)} images in {lead_topic} have a pose and, "
                    f"within {self.tolerance:g} s, an image in {topic}. Raise --tolerance, or record them "
                    "in step."
                )
        warnings += unmatched_warning(int((~matched).sum()))
        return {topic: indices[matched] for topic, indices in chosen.items()}, warnings

    def _lost_ends(self, clocks: Mapping[str, FloatArray], times: FloatArray, kept: FloatArray) -> list[str]:
        warnings = []
        if (lost := kept[0] - times[0]) > self.max_gap:
            name = max(clocks, key=lambda name: clocks[name][0])
            warnings.append(f"its first {lost:.2f} s are left out, since {name} had not begun.")
        if (lost := times[-1] - kept[-1]) > self.max_gap:
            name = min(clocks, key=lambda name: clocks[name][-1])
            warnings.append(f"its last {lost:.2f} s are left out, since {name} had stopped.")
        return warnings

    def _check_images(self, topic: str, stream: Stream) -> None:
        steps = np.diff(stream.times)
        if steps.min() < 0 or not stream.period:
            raise ArmkitError(
                f"the stamps of {topic} stand still or go back, at {stream.times[steps.argmin()]:.2f} s. "
                f"{_CLOCK_FIX}"
            )
        if steps.max() > max(2 * self.max_gap, 3.5 * stream.period):
            raise _gap(topic, *stream.times[steps.argmax() :][:2])

    def _check_ends(self, clocks: Mapping[str, FloatArray], period: float) -> None:
        """The end of a demo is its last keypoint, so hardly any of it may be lost."""
        start, end = min(each[0] for each in clocks.values()), max(each[-1] for each in clocks.values())
        for name, times in clocks.items():
            if end - times[-1] > max(2 * self.max_gap, 2 * period):
                raise ArmkitError(
                    f"{name} stops at {times[-1]:.2f} s, and other topics go on until {end:.2f} s. Record "
                    "it again, or raise --max-gap to end the demo there."
                )
            if times[0] - start > max(min(_LATEST_START, (end - start) / 4), 2 * self.max_gap, 2 * period):
                raise ArmkitError(
                    f"{name} only begins at {times[0]:.2f} s, and other topics at {start:.2f} s. Record it "
                    "again, or raise --max-gap to begin the demo there."
                )


def _check_clocks(delays: Mapping[str, float]) -> None:
    early, late = (pick(delays, key=delays.__getitem__) for pick in (max, min))
    if (difference := delays[early] - delays[late]) > _OTHER_CLOCK:
        raise ArmkitError(
            f"the stamps of {early} are {difference:,.2f} s behind those of {late}, as if from another "
            "clock. " + _CLOCK_FIX
        )


def _gap(name: str, start: float, end: float) -> ArmkitError:
    return ArmkitError(
        f"{name} has a gap from {start:.2f} to {end:.2f} s. Record it again, or raise --max-gap if the arm "
        "was still then."
    )


def _check_gaps(series: Series, times: FloatArray, longest: float) -> None:
    after = series.times.searchsorted(times).clip(1, len(series.times) - 1)
    starts, ends = series.times[after - 1], series.times[after]
    # An image that is taken together with a sample needs no interpolation.
    is_far = (ends - starts > longest + 1e-6) & (np.minimum(times - starts, ends - times) > 1e-3)
    if is_far.any():
        raise _gap(series.name, starts[is_far][0], ends[is_far][0])
