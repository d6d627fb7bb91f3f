"""DRAM read, write and copy."""

from ...catalog.core import BUS_SHARE, DRAM_COPY, DRAM_WRITE
from ...catalog.figures import BUFFER, DRAM_READ
from ...catalog.spec import Figure
from ..harness import Harness
from ..launch_shapes import best_shape
from ..memory import sizing
from ..memory.pattern import noise
from ..memory.ring import COPY, COPY_SHAPES, READ, SHAPES, STEADY_SHAPE, WRITE, Ring

SAMPLES = 15


def run(h: Harness) -> None:
    size, burst = h.dram_bytes(), sizing.burst_bytes(h.device)
    h.report(BUFFER, size)
    ring = Ring(h, h.buffers.device(size), size)
    ring.fill(noise(1))

    shape = STEADY_SHAPE
    if not h.session.busy:
        shape = best_shape(h, READ, SHAPES, lambda shape: ring.read(burst, shape))
    _report(h, "read", DRAM_READ, h.measure("read", lambda: ring.read(burst, shape), SAMPLES).rate)

    shape = best_shape(h, WRITE, SHAPES, lambda shape: ring.write(burst, shape))
    ring.expect(noise(2))  # new data, so that reading it back proves the timed writes
    written = h.measure("write", lambda: ring.write(burst, shape), SAMPLES)
    ring.verify("write")
    _report(h, "write", DRAM_WRITE, written.rate)

    source, target = (Ring(h, ring.address + start, size // 2) for start in (0, size // 2))
    shape = best_shape(
        h, COPY, COPY_SHAPES, lambda shape: target.copy_from(source, burst // 2, shape)
    )
    source.fill(noise(3))
    target.expect(source.pattern)
    copied = h.measure("copy", lambda: target.copy_from(source, burst // 2, shape), SAMPLES)
    target.verify("copy")
    _report(h, "copy", DRAM_COPY, copied.rate)


def _report(h: Harness, operation: str, figure: Figure, rate: float) -> None:
    h.report_dram(figure, rate)
    if limit := h.device.bus_limit:
        h.report(BUS_SHARE, rate / limit, operation)
