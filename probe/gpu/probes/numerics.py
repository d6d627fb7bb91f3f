"""Every SM's tensor results against the CPU's, bit for bit, and how the accumulators round."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..checks import Answer, judge
from ..forms import Form, all_forms
from ..spec import Figure, Probe

if TYPE_CHECKING:
    from ..harness import Harness

SMS = Figure(
    "numerics_checked_sms",
    "SMs that match the CPU",
    "SMs on which every arithmetic form was compared with the CPU's result, bit for bit.",
)
BITS = Figure(
    "accumulator_binary_digits",
    "Accumulator bits",
    "Significant bits that survive when a small product is added to a large sum.",
    label="precision",
)

TRIALS = 6  # sets of operands for each form, one for each arrangement of a sparse row
FINGERPRINTED = ("tf32", "fp16", "bf16", "fp8", "mxfp8")  # FP4 has too few powers of two


def run(h: Harness) -> None:
    from .. import products, rounding

    forms = all_forms(h.device.capability)
    h.report(SMS, len(set.intersection(*(_compare(h, form) for form in forms))))

    by_mode: dict[str, list[str]] = {}
    for form in forms:
        if form.label in FINGERPRINTED:
            _, tiles = products.one_round(h, rounding.experiment(form))
            bits, mode = rounding.fingerprint(tiles[0, 0])
            h.report(BITS, bits, form.label)
            by_mode.setdefault(mode, []).append(form.label)
    if by_mode:
        h.notes["rounding"] = "; ".join(f"{m} for {', '.join(fs)}" for m, fs in by_mode.items())


def _compare(h: Harness, form: Form) -> set[int]:
    """Returns the SMs that took part."""
    from .. import operands, products

    reached: set[int] = set()
    for seed in range(TRIALS):
        given = operands.varied(form, seed)
        sms, tiles = products.one_round(h, given)
        matches = (tiles == given.product(1)).all(axis=(1, 2, 3))
        answers = [
            Answer("right" if match else tile.tobytes(), "right", sm)
            for sm, match, tile in zip(sms, matches, tiles, strict=True)
        ]
        # Each trial by itself: a mistake of ours may show with only some of the operands.
        h.judge(form.label, judge(answers))
        reached.update(sms)
    return reached


PROBE = Probe("numerics", "Numerics", "full", (SMS, BITS), run)
