"""The CPU's DRAM bandwidth, and what the GPU keeps of its own while the CPU streams."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ...units import MIB, size
from .. import cpu_stream, sizing
from ..checks import Answer, judge
from ..cores import fastest_first, largest_cache_bytes
from ..pattern import noise
from ..ring import READ, SHAPES, Ring
from ..shapes import known_shape
from ..spec import Figure, Probe
from .figures import BUFFER

if TYPE_CHECKING:
    from ..device import Device
    from ..harness import Harness

CPU_READ = Figure(
    "cpu_read_bytes_per_second",
    "CPU read",
    "Sequential reads of host memory by the fastest core, by all, and by all beside the GPU's.",
    label="cores",
)
CONTENDED = Figure(
    "contended_read_bytes_per_second",
    "GPU read while the CPU streams",
    "The GPU's DRAM read while every core reads host memory.",
)
KEPT = Figure(
    "contended_read_ratio",
    "Share that the GPU keeps",
    "That rate over the GPU's read of the same buffer with the CPU at rest.",
)

WANTED_HOST_BYTES, LEAST_HOST_BYTES = 768 * MIB, 256 * MIB
STREAM_SECONDS = 0.15


def plan(device: Device, room: int) -> tuple[int, int]:
    """The sizes of the GPU's buffer and of the CPU's."""
    on_gpu = sizing.dram_bytes(device, room, wanted=sizing.DRAM_LEAST)
    total = sizing.fit(on_gpu + WANTED_HOST_BYTES, on_gpu + LEAST_HOST_BYTES, room, 4 * MIB)
    return on_gpu, total - on_gpu


def run(h: Harness) -> None:
    h.require_idle()
    gpu_bytes, host_bytes = plan(h.device, h.room)
    cores = fastest_first()
    cpu = cpu_stream.Streamer(h.buffers.pageable(host_bytes, huge_pages=True), host_bytes, cores)
    h.report(BUFFER, host_bytes)
    if 4 * (cache := largest_cache_bytes(cores[0])) > host_bytes:
        h.notes["footprint"] = f"the CPU's cache of {size(cache)} may help"

    for name, core_count in (("one", 1), ("all", len(cores))):
        with cpu.streaming(core_count):
            start = time.perf_counter()
            time.sleep(STREAM_SECONDS)
        h.report(CPU_READ, cpu.rate(start, start + STREAM_SECONDS), name)

    ring = Ring(h, h.buffers.device(gpu_bytes), gpu_bytes)
    ring.fill(noise(1))
    burst, shape = sizing.burst_bytes(h.device), known_shape(h, READ, SHAPES)
    alone = h.measure("gpu_read", lambda: ring.read(burst, shape)).rate
    with cpu.streaming(len(cores)):
        contended = h.measure("gpu_read", lambda: ring.read(burst, shape), samples=60).rate
    h.report(CPU_READ, cpu.rate(*h.session.last_queue_span), "all_beside_gpu")
    h.report_dram(CONTENDED, contended)
    h.report(KEPT, contended / alone)
    h.judge("cpu_read", judge([Answer(scan.right, True) for scan in cpu.scans]))


PROBE = Probe("cpu", "CPU bandwidth", "full", (CPU_READ, CONTENDED, KEPT, BUFFER), run)
