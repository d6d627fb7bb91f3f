"""Real matrix products by cuBLASLt, to stand beside the instructions' peaks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...units import MIB, size
from .. import sizing
from ..endings import Failed, MemoryShort, Unsupported
from ..forms import PRECISIONS
from ..spec import Figure, Probe

if TYPE_CHECKING:
    from ..harness import Harness

RATE = Figure(
    "gemm_flops_per_second",
    "GEMM",
    "cuBLASLt's product of two square matrices in DRAM.",
    label="precision",
)
SIDE = Figure(
    "gemm_side_elements",
    "Side of the matrices",
    "M, N and K of that product.",
    label="precision",
    headline=False,
)

MEASURED = ("fp8", "mxfp8", "nvfp4", "int8", "bf16", "fp16", "tf32", "fp32")  # the shortest first
LIBRARY_BYTES = 512 * MIB  # its code and tables, which no buffer accounts for


def run(h: Harness) -> None:
    from .. import gemms
    from ..cublaslt import CublasLt

    h.require_idle()
    spare = h.live_room - LIBRARY_BYTES
    if spare < sizing.SMALLEST_DRAM_BYTES:
        raise MemoryShort(f"cuBLASLt itself needs about {size(LIBRARY_BYTES)}")
    room = min(h.room, spare)
    library = CublasLt()
    sides = {name: gemms.side_for(PRECISIONS[name], h.device.sm_count, room) for name in MEASURED}
    h.notes["library"] = f"cuBLASLt {library.version}"
    failures = []
    for name, side in sides.items():
        try:
            with h.buffers.scope():
                h.report(RATE, gemms.rate(h, library, PRECISIONS[name], side), name)
            h.report(SIDE, side, name)
        except Unsupported as refusal:
            h.unsupported[name] = str(refusal)
        except Failed as failure:  # the other precisions may still work
            failures.append(failure)
    if failures:
        raise failures[0]
    for name in PRECISIONS:
        if name not in MEASURED:
            h.unsupported[name] = "only its peak is measured, by the ladder"


PROBE = Probe("gemm", "Matrix products", "full", (RATE, SIDE), run)
