"""The daemon's frequent look at DRAM, decode and the clock, in one short queue."""

from collections.abc import Callable, Sequence

from ...catalog.core import GPU_TIME
from ...catalog.figures import BUFFER, DECODE, DRAM_READ, TENSOR_PER_CLOCK
from ..harness import ATTEMPTS, Harness
from ..launch_shapes import known_shape
from ..memory import gemv, sizing
from ..memory import ring as rings
from ..samples import Launch, Sample

L2_MULTIPLE = 6
# A fifth of a time slice: most bursts stay whole beside a workload, also when memory is slow.
BURST_SECONDS = 0.4e-3
SAMPLES = 7  # beside a workload two or three are interrupted, and the rest still make a median


class Pulse:
    """Takes its memory from `h`, and none afterwards.

    Only a resident worker's has `tensor` work, as NumPy would slow every short-lived one's start.
    """

    def __init__(self, h: Harness, burst_seconds: float, tensor: Launch | None = None) -> None:
        self._size = size = sizing.dram_bytes(h.device, h.room, wanted=L2_MULTIPLE)
        burst = sizing.burst_bytes(h.device, burst_seconds)
        ring = rings.Ring(h, h.buffers.device(size), size)
        matrix = gemv.Weights(h, ring)
        ring.expect(matrix.pattern)
        decode_shape = known_shape(h, gemv.DECODE, gemv.SHAPES)
        # It pays for the writes that others left in L2, and for the GPU's change of context.
        flush = -(-2 * h.device.l2_bytes // sizing.GRAIN) * sizing.GRAIN
        self._lead_in: Callable[[], Launch] = lambda: ring.read(flush, rings.STEADY_SHAPE)
        self._bursts: dict[str, Callable[[], Launch]] = {
            "read": lambda: ring.read(burst, rings.STEADY_SHAPE),
            "decode": lambda: matrix.multiply(burst, decode_shape),
        }
        self._unreported_seconds = 0.0
        self._run(h, [ring.write(part) for part in ring.lap(burst=burst)])
        if tensor:
            self._bursts["bf16"] = lambda: tensor

    def _run(self, h: Harness, launches: Sequence[Launch]) -> list[Sample]:
        with h.session.untraced():
            samples = h.session.run(launches)
        self._unreported_seconds += sum(
            s.seconds - s.silent_seconds * s.interrupted for s in samples
        )
        return samples

    def take(self, h: Harness, samples: int = 1) -> None:
        taken: dict[str, list[Sample]] = {name: [] for name in self._bursts}
        wanted = list(taken)
        for _ in range(ATTEMPTS):
            queue = wanted * samples  # in turns, so that an interruption can't take all of a kind
            _, *timed = self._run(h, [self._lead_in(), *(self._bursts[n]() for n in queue)])
            for name, sample in zip(queue, timed, strict=True):
                taken[name].append(sample)
            if not (wanted := [name for name in wanted if all(s.interrupted for s in taken[name])]):
                break
        for name, own in taken.items():
            h.verify(name, own)
        h.report_dram(DRAM_READ, h.summarise(taken["read"]).rate)
        h.report_dram(DECODE, h.summarise(taken["decode"]).rate)
        if "bf16" in taken:
            per_clock = h.summarise(taken["bf16"]).work_per_clock / h.device.sm_count
            h.report(TENSOR_PER_CLOCK, per_clock, "bf16")
        h.report(GPU_TIME, self._unreported_seconds)
        h.report(BUFFER, self._size)
        self._unreported_seconds = 0


def run(h: Harness) -> None:
    Pulse(h, BURST_SECONDS).take(h, SAMPLES)
