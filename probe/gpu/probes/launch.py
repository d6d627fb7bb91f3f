"""The fixed costs: launching a kernel alone, in a stream and in a graph, and allocating."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median
from typing import TYPE_CHECKING

from ...units import MIB
from .. import cores, sizing
from ..checks import Answer, judge
from ..clock import load_burst
from ..samples import Kernel
from ..spec import Figure, Probe

if TYPE_CHECKING:
    from ..harness import Harness

LATENCY = Figure(
    "launch_latency_seconds",
    "Launch and wait",
    "From launching an empty kernel until the CPU knows that it has ended, called from Python.",
)
INTERVAL = Figure(
    "launch_interval_seconds",
    "GPU time for each launch",
    "From one empty kernel to the next, when they are already queued in a stream or a graph.",
    label="method",
)
ALLOCATION = Figure(
    "allocation_seconds",
    "Allocate and free",
    "Allocating and freeing 32 MiB by cuMemAlloc, or in stream order from a pool that keeps it.",
    label="method",
)

COUNT = Kernel("load", "count_launch")
BATCH = 100
ALLOCATION_BYTES = 32 * MIB


@cores.on_the_fastest_kind()
def run(h: Harness) -> None:
    sizing.fit(ALLOCATION_BYTES, ALLOCATION_BYTES, h.room)
    _launches(h)
    plain = h.time_on_host(lambda: h.gpu.free(h.gpu.allocate(ALLOCATION_BYTES)))
    h.report(ALLOCATION, plain, "plain")
    if not h.device.memory_pools:
        h.unsupported["async"] = "this GPU and driver have no stream-ordered allocator"
        return
    with h.gpu.pool() as pool:
        pooled = h.time_on_host(
            lambda: h.gpu.free_async(h.gpu.allocate_async(ALLOCATION_BYTES, pool)), BATCH
        )
        h.gpu.wait()
    h.report(ALLOCATION, pooled, "async")


def _launches(h: Harness) -> None:
    counter, function = h.buffers.holding(bytes(4)), h.session.function(COUNT)
    single = h.gpu.launcher(function, 1, 1, (counter,))
    launched = 0

    def batch_of(launch: Callable[[], None], calls: int, kernels: int) -> Callable[[], None]:
        def queue() -> None:
            nonlocal launched
            launched += kernels
            for _ in range(calls):
                launch()

        return queue

    def launch_and_wait() -> None:
        single()
        h.gpu.wait()

    h.report(LATENCY, h.time_on_host(batch_of(launch_and_wait, 1, 1), BATCH))
    with h.gpu.stream() as stream:
        recorded = batch_of(h.gpu.launcher(function, 1, 1, (counter,), stream), BATCH, 0)
        with h.session.untraced(), h.gpu.graph(stream, recorded) as replay:
            _queued(h, "stream", batch_of(single, BATCH, BATCH))
            _queued(h, "graph", batch_of(replay, 1, BATCH))
    counted = int.from_bytes(h.gpu.download(counter, 4), "little")
    h.judge("launches", judge([Answer(counted, launched)]))


def _queued(h: Harness, method: str, queue: Callable[[], None]) -> None:
    submission = h.time_on_host(queue)
    # The GPU is held up until the whole batch is queued, so that Python's speed doesn't count.
    load = load_burst(h.device, min(2 * submission + 200e-6, 0.01))
    arguments = (h.session.stamps(), *load.arguments)
    hold_up = h.gpu.launcher(h.session.function(load.kernel), 1, load.threads, arguments)
    seconds = median(h.gpu.time_on_gpu([hold_up, queue])[1] for _ in range(9))
    h.report(INTERVAL, seconds / BATCH, method)


PROBE = Probe("launch", "Launch costs", "full", (LATENCY, INTERVAL, ALLOCATION), run)
