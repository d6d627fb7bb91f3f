"""Each lab and the burn catch a corrupted result. test_on_gpu.py runs them all unspoilt."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from sparkprobe.kernels import build
from sparkprobe.probe.base.units import MIB
from sparkprobe.probe.gpu.catalog.table import PROBES
from sparkprobe.probe.gpu.worker import burn, clips
from sparkprobe.probe.gpu.worker.cuda.driver import CudaDriver
from sparkprobe.probe.gpu.worker.cuda.neighbours import why_not_alone
from sparkprobe.probe.gpu.worker.harness import Harness
from sparkprobe.probe.gpu.worker.memory import ring
from sparkprobe.probe.gpu.worker.probes import operators, tile_copy
from sparkprobe.probe.gpu.worker.runner import Runner
from sparkprobe.probe.gpu.worker.session import Session
from sparkprobe.probe.gpu.worker.tensor.burn_load import BurnLoad
from support.programs import sparkprobe

pytestmark = pytest.mark.gpu

# One short burst of each kernel that has shared memory, or that only the burn runs.
SHORT_RUNS = """
from sparkprobe.probe.gpu.worker.cuda.driver import CudaDriver
from sparkprobe.probe.gpu.worker.harness import Harness
from sparkprobe.probe.gpu.worker.memory import pattern, ring, sizing
from sparkprobe.probe.gpu.worker.probes import access, operators, sm_costs, tile_copy
from sparkprobe.probe.gpu.worker.probes import pattern as pattern_test
from sparkprobe.probe.gpu.worker.samples import Launch
from sparkprobe.probe.gpu.worker.session import Session
from sparkprobe.probe.gpu.worker.tensor import burn_load
size = 2 << 20
sizing.burst_bytes = sizing.dram_bytes = lambda *_: size
burn_load.BURST_SECONDS = 0
gpu = CudaDriver()
gpu.open_context()
h = Harness(Session(gpu, 1 << 30, False))
a, b = (ring.Ring(h, h.buffers.device(size), size) for _ in "ab")
for each in (a, b):
    each.fill(pattern.noise(1))
launches = [burn_load.BurnLoad(h).multiply(), sm_costs.bank_burst(4, 33, 2), a.read(size // 8)]
for name in ("sum", "softmax"):
    shape = ring.Shape(256, 32 << 10)
    launches.append(b.burst(operators.kernel(name), shape, size // 8, (a.address, b.address)))
for kernel, layout in ((access.STRIDED_READ, (4096, 2)), (access.RANDOM_READ, (4096,))):
    arguments = (0, a.address, a.table, *layout)
    launches.append(Launch(kernel, 4, access.THREADS, arguments, 1, 4 * access.LOADS_PER_BLOCK))
if gpu.device.capability >= (9, 0):
    launches.append(tile_copy.copy(h, a, b, tile_copy.TILINGS[0], True))
h.verify("all", h.session.run(launches))
pattern_test.run(h)
assert [check["verdict"] for check in h.checks.values()] == ["passed", "passed"], h.checks
"""
# A whole probe, with far less to do.
SMALL_PROBE = """
import sys
from sparkprobe.probe.gpu.catalog.table import PROBES
from sparkprobe.probe.gpu.worker.cuda.driver import CudaDriver
from sparkprobe.probe.gpu.worker.memory import sizing
from sparkprobe.probe.gpu.worker.probes import cute_gemm, graphs, video
from sparkprobe.probe.gpu.worker.runner import Runner
from sparkprobe.probe.gpu.worker.session import Session
sizing.burst_bytes, sizing.dram_bytes = lambda *_: 2 << 20, lambda *_: 12 << 20
graphs.ROUNDS, graphs.NODES, video.TIMED_LAPS = 8, 4, 1
graphs.why_not_alone = lambda: None  # the tests have a context, but it is at rest
cute_gemm.TUNED = cute_gemm.CUTE = cute_gemm.CUTE._replace(side=1024)
gpu = CudaDriver()
gpu.open_context()
session = Session(gpu, 1 << 30, False)
session.warmed_up = True
records = [Runner(session).run(PROBES[name]) for name in sys.argv[1:]]
assert all(record["outcome"] in ("ok", "unsupported") for record in records), records
if all(record["outcome"] == "unsupported" for record in records):
    print("Nothing ran:", records[0]["reason"])
"""


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """Changes a line of a kernel."""

    def change(file, line, faulty):
        source = build.source
        assert source(file).count(line) == 1
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(
            build, "source", lambda f: source(f).replace(line, faulty) if f == file else source(f)
        )

    return change


def faults(session, name):
    record = Runner(session).run(PROBES[name])
    if record["outcome"] == "unsupported":
        pytest.skip(record["reason"])
    assert record["outcome"] == "failed" and "checks" in record, record
    return {name: check for name, check in record["checks"].items() if check["verdict"] != "passed"}


def verdicts(session, name):
    return {check: found["verdict"] for check, found in faults(session, name).items()}


def flip_bit(gpu, address):
    gpu.upload(address, bytes([gpu.download(address, 1)[0] ^ 4]))


def flip_before(session, kernel, offset):
    """In the buffer that a queue of that kernel is about to read."""
    run = session.run

    def flip_and_run(launches):
        if launches[0].kernel == kernel:
            flip_bit(session.gpu, launches[0].arguments[3] + offset)
        return run(launches)

    session.run = flip_and_run


def test_one_flipped_bit_in_an_operators_result_is_caught(session):
    flip_before(session, ring.READ, 3 * MIB)
    assert verdicts(session, "operators") == dict.fromkeys(
        ("add", "silu", "softmax"), "inconsistent"
    )


def test_a_sum_that_drops_one_block_is_caught(session, plant):
    line = "if (threadIdx.x == 0) atomicAdd"
    plant("operators", line, "if (threadIdx.x == 0 && blockIdx.x != 7) atomicAdd")
    assert set(verdicts(session, "operators")) == {"sum"}


def test_a_softmax_that_is_two_percent_off_everywhere_is_our_failure(session, plant):
    plant("operators", "__fdividef(1, ", "__fdividef(1.02f, ")
    assert verdicts(session, "operators") == {"softmax": "unexpected"}


def test_one_flipped_bit_in_a_copied_tile_is_caught(session):
    flip_before(session, ring.READ, 3 * MIB)
    assert verdicts(session, "tile_copy") == {"plain": "inconsistent", "swizzled": "inconsistent"}


def test_a_swizzle_that_did_not_happen_is_caught(session, monkeypatch):
    real = tile_copy.tensor_map
    monkeypatch.setattr(tile_copy, "tensor_map", lambda *given: real(*given[:-1]))
    assert verdicts(session, "tile_copy") == {"swizzled": "unexpected"}


def test_conditional_nodes_are_left_out_beside_another_context(session):
    idle = f"import {CudaDriver.__module__} as d; d.CudaDriver().open_context(); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", "-u", "-c", idle], **pipes) as neighbour:
        neighbour.stdout.readline()
        record = Runner(session).run(PROBES["graphs"])
        neighbour.communicate(b"\n")
    assert record["outcome"] == "ok" and set(record["unsupported"]) == {"while_node", "if_node"}


def test_one_wrong_round_is_caught_in_every_kind_of_loop(session, plant):
    if why := why_not_alone():
        pytest.skip(why)
    plant("walk", "+ increment}", "+ increment + (walk->rounds == 77)}")
    loops = {"host", "fixed_graph", "while_node", "if_node"}
    assert set(verdicts(session, "graphs")) == {*loops, "instantiate", "update", "one_node"}


@pytest.mark.parametrize(
    ("check", "line"),
    [
        ("banks", "u32 sum = 0"),
        ("divergence", "x[i] = threadIdx.x % 32 * CHAINS + i"),
    ],
)
def test_one_wrong_sm_is_named(session, plant, check, line):
    plant("sm_costs", line, f"{line} + (sm_id() == 5)")
    (found,) = faults(session, "sm_costs").items()
    assert found[0] == check and found[1]["detail"].startswith("SM 5 disagreed")


@pytest.mark.parametrize(
    ("name", "least_bytes", "check"),
    [("cute_gemm", 2 * MIB, "cute"), ("video", clips.FRAME_BYTES, "h264")],
)
def test_one_flipped_bit_in_an_extras_result_is_caught(
    session, gpu, monkeypatch, name, least_bytes, check
):
    download = gpu.download

    def spoilt(address, size):
        content = download(address, size)
        if size >= least_bytes:
            content[size // 2] ^= 1
        return content

    monkeypatch.setattr(gpu, "download", spoilt)
    assert check in verdicts(session, name)


@pytest.mark.parametrize("name", ["operators", "tile_copy", "sm_costs"])
def test_the_labs_shrink_to_a_small_budget(gpu, name):
    budget = 6 * gpu.device.l2_bytes + 24 * MIB
    record = Runner(Session(gpu, budget, busy=False)).run(PROBES[name])
    assert record["outcome"] == "ok", record
    assert record["results"].get("buffer_bytes", 0) < budget
    assert name != "operators" or set(record["checks"]) == set(operators.SHAPES)


def test_the_burn_catches_one_flipped_bit_in_memory(session, gpu):
    h = Harness(session)
    with h.buffers.scope():
        load = BurnLoad(h)
        assert burn.leg(session, load)["check"] == {"verdict": "passed"}
        flip_bit(gpu, load.ring.address + load.ring.position + 0x1234)
        assert burn.leg(session, load)["check"]["verdict"] == "inconsistent"


def test_the_burn_names_an_sm_with_one_wrong_bit(session, plant):
    line = "u32 digest = 0;"
    fault = "if (sm_id() == 5) d[2][3][1] = __uint_as_float(__float_as_uint(d[2][3][1]) ^ 1);"
    plant("burn", line, line + fault)
    h = Harness(session)
    with h.buffers.scope():
        assert burn.leg(session, BurnLoad(h))["check"]["detail"].startswith("SM 5 disagreed")


def test_a_short_burn_runs_to_its_end(gpu):
    done = sparkprobe("burn", "--seconds", "2", "--json", "--force")  # the tests have a context
    report = json.loads(done.stdout)
    assert (done.returncode, report["stopped_by"]) == (0, "time"), report
    assert {"flops_per_second", "power_watts", "gpu_celsius"} <= set(report["figures"])


def assert_clean(tool, *program):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("needs compute-sanitizer")
    command = [sanitizer, "--tool", *tool.split(), sys.executable, "-P", "-c", *program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    if unsupported := re.search("Nothing ran: (.*)", done.stdout):
        pytest.skip(unsupported[1])
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout), done.stdout[:4000]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_compute_sanitizer_finds_nothing_in_short_runs(tool):
    assert_clean(tool, SHORT_RUNS)


@pytest.mark.parametrize("tool", ["memcheck", "synccheck", "initcheck"])
@pytest.mark.parametrize("names", ["operators tile_copy sm_costs", "graphs", "cute_gemm", "video"])
def test_compute_sanitizer_finds_nothing_in_small_probes(tool, names):
    assert_clean(tool, SMALL_PROBE, *names.split())


def test_compute_sanitizer_finds_no_race_in_the_cute_gemm():
    assert_clean("racecheck --kernel-name regex=cute --launch-count 1", SMALL_PROBE, "cute_gemm")
