"""What the worker decides on a GB10, with the kernels' timings scripted."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sparkprobe.probe.base.units import GIB, KIB, MIB
from sparkprobe.probe.gpu.catalog.spec import ProbeSpec
from sparkprobe.probe.gpu.catalog.table import PROBES, figures_of
from sparkprobe.probe.gpu.worker import harness, launch_shapes
from sparkprobe.probe.gpu.worker.errors import CudaError
from sparkprobe.probe.gpu.worker.memory import gemv, ring
from sparkprobe.probe.gpu.worker.resident import Pulser
from sparkprobe.probe.gpu.worker.runner import Runner, code_of
from support.gpus import GB10, H100, ScriptedSession

SCRIPTABLE = ["pulse", "bandwidth", "l2", "unified", "tensor", "decode", "access", "ladder"]


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    memory = {"MemFree": 100 * GIB, "MemAvailable": 110 * GIB}
    monkeypatch.setattr(harness, "host_memory", lambda: memory)
    return memory


def run(session, name):
    return Runner(session).run(PROBES[name])


def samples(session):
    return [sample for queue in session.queues for sample in queue]


@pytest.mark.parametrize("name", SCRIPTABLE)
@pytest.mark.parametrize("budget", [GIB, 220 * MIB])
def test_a_probe_keeps_to_its_budget_and_its_figures_and_frees_everything(name, budget):
    session = ScriptedSession(budget_bytes=budget)
    record = run(session, name)
    assert record["outcome"] == "ok", record
    assert set(record["results"]) <= {figure.name for figure in figures_of(name)}
    assert 0 < session.gpu.most_held <= budget and not session.gpu.held
    assert all(size <= 256 * MIB for size in session.gpu.managed_sizes)
    assert max(sample.seconds for sample in samples(session)) < 1.5e-3


def test_room_is_read_again_before_each_probe(host):
    session = ScriptedSession()
    runner = Runner(session)
    assert runner.run(PROBES["bandwidth"])["results"]["buffer_bytes"] == 480 * MIB
    host["MemAvailable"] = 4 * GIB + 216 * MIB
    assert runner.run(PROBES["bandwidth"])["results"]["buffer_bytes"] == 144 * MIB
    host["MemAvailable"] = 4 * GIB
    session.queues.clear()
    for name in SCRIPTABLE:
        record = runner.run(PROBES[name])
        assert (record["outcome"], record["cause"]) == ("skipped", "memory_short")
    assert not session.queues


def test_a_pulse_is_two_waits_and_under_ten_milliseconds():
    session = ScriptedSession()
    session.bytes_per_second = 195e9
    record = run(session, "pulse")
    assert len(session.queues) == 2 and session.gpu.most_held < 150 * MIB
    assert record["results"]["gpu_time_seconds"] == pytest.approx(
        sum(s.seconds for s in samples(session))
    )
    assert record["results"]["gpu_time_seconds"] < 0.01


def resident_on(session):
    pulser = Pulser(session, lambda: {"free_bytes": GIB})
    return lambda busy=True: pulser.answer(busy)["probes"]["pulse"]


def test_a_resident_pulse_is_one_wait_of_a_millisecond_and_allocates_nothing(host):
    session = ScriptedSession(budget_bytes=160 * MIB)
    pulse = resident_on(session)
    assert pulse()["outcome"] == "ok"
    held, session.queues = dict(session.gpu.held), []
    host.update(MemAvailable=GIB, MemFree=0)
    results = pulse()["results"]
    assert session.gpu.held == held and session.gpu.most_held < 150 * MIB
    assert len(session.queues) == 1 and results["gpu_time_seconds"] < 1.1e-3
    assert results["tensor_flops_per_clock_per_sm"] == {"bf16": pytest.approx(1000)}
    assert results["decode_bytes_per_second"] == pytest.approx(session.bytes_per_second)


def test_a_resident_pulse_takes_an_interrupted_burst_again_alone():
    session = ScriptedSession()
    pulse = resident_on(session)
    pulse()
    silences, session.queues = iter([0, 0, 2e-3, 0, 0, 0]), []
    session.silence = lambda launch: next(silences)
    assert "interrupted" not in pulse()
    assert [len(queue) for queue in session.queues] == [4, 2]


def test_an_idle_gb10s_pulse_is_repeated_after_a_warm_up():
    session = ScriptedSession()
    session.clock_after_load = lambda seconds: 2.08e8 if seconds < 0.02 else 2.4e9
    record = run(session, "pulse")
    assert record["results"]["sm_clock_hertz"] == 2.4e9 and "interrupted" not in record
    assert session.loaded_seconds < 0.1


@pytest.mark.slow
def test_a_resident_worker_holds_a_stuck_clock_under_load_only_now_and_then():
    session = ScriptedSession()
    session.clock_after_load = lambda seconds: 8e8
    pulse = resident_on(session)
    assert ["load_seconds" in pulse(busy) for busy in (True, False, False)] == [False, True, False]


@pytest.mark.parametrize(("device", "outcome"), [(GB10, "ok"), (H100, "failed")])
def test_a_little_over_the_bus_limit_is_only_a_note_on_an_integrated_gpu(device, outcome):
    session = ScriptedSession(device)
    session.bytes_per_second = 1.04 * device.bus_limit
    record = run(session, "bandwidth")
    assert record["outcome"] == outcome
    assert "104% of what the bus" in record.get("notes", {}).get("bus_limit", record.get("reason"))


def test_page_cache_does_not_keep_the_managed_probe_from_unified_memory():
    session = ScriptedSession()
    session.gpu.free_and_total = lambda: (900 * MIB, 120 * GIB)
    assert run(session, "unified")["outcome"] == "ok"
    assert set(session.gpu.managed_sizes) == {256 * MIB}


@pytest.mark.parametrize(("device", "outcome"), [(GB10, "unsupported"), (H100, "ok")])
def test_no_fault_records_are_not_zero_faults_on_an_integrated_gpu(device, outcome):
    session = ScriptedSession(device)
    nothing = {"faults": {"outcome": "ok", "count": 0}}
    session.tracer = SimpleNamespace(collect=lambda: nothing, paused=lambda **_: nullcontext())
    assert run(session, "unified")["cupti"]["faults"]["outcome"] == outcome


@pytest.mark.slow
def test_a_stuck_clock_is_held_under_load_for_over_a_second_once():
    session = ScriptedSession()
    session.clock_after_load = lambda seconds: 8e8
    runner = Runner(session)
    first, second = runner.run(PROBES["bandwidth"]), runner.run(PROBES["tensor"])
    assert first["load_seconds"] > 1 and first["results"]["sm_clock_hertz"] == 8e8
    assert "load_seconds" not in second
    assert all(record["interrupted"] and record["low_clock"] for record in (first, second))
    assert session.loaded_seconds < 1.5


def test_a_clock_that_is_only_slow_to_rise_is_measured_again():
    session = ScriptedSession()
    session.clock_after_load = lambda seconds: 2.08e8 if seconds < 0.17 else 2.4e9
    record = run(session, "bandwidth")
    assert record["results"]["sm_clock_hertz"] == 2.4e9
    assert not {"load_seconds", "interrupted"} & set(record)


@pytest.mark.parametrize(
    ("name", "busy", "device"), [("pulse", True, GB10), ("l2", True, GB10), ("l2", False, H100)]
)
def test_elsewhere_a_low_clock_only_keeps_the_reading_from_being_judged(name, busy, device):
    session = ScriptedSession(device, busy=busy)
    session.clock_after_load = lambda seconds: 3e8
    record = run(session, name)
    assert record["interrupted"] and "load_seconds" not in record
    assert session.loaded_seconds < 0.2 if device is H100 else not session.loaded_seconds


def test_interrupted_samples_are_dropped():
    session = ScriptedSession(busy=True)
    silences = iter([2e-3, 2e-3, 0] * 1000)
    session.silence = lambda launch: next(silences)
    record = run(session, "bandwidth")
    assert record["results"]["dram_read_bytes_per_second"] == pytest.approx(
        session.bytes_per_second
    )
    assert "interrupted" not in record


def test_with_no_whole_sample_the_reading_is_marked_and_has_no_clock():
    session = ScriptedSession(busy=True)
    session.silence = lambda launch: 2e-3
    record = run(session, "pulse")
    assert record["interrupted"] and "sm_clock_hertz" not in record["results"]


def test_a_rate_above_the_bus_limit_is_a_failure_and_not_a_record():
    session = ScriptedSession()
    session.bytes_per_second = 300e9
    record = run(session, "bandwidth")
    assert record["outcome"] == "failed" and "110% of what the bus" in record["reason"]
    assert "results" not in record


class Picky(ScriptedSession):
    """Every launch but one of 128 threads is a tenth slower."""

    def _sample(self, launch):
        sample = super()._sample(launch)
        return sample if launch.threads == 128 else replace(sample, seconds=sample.seconds * 1.1)


def threads_of(session, kernel):
    return [s.launch.threads for s in samples(session) if s.launch.kernel == kernel]


def test_the_shape_search_runs_once():
    first, second = Picky(), Picky()
    rates = [run(s, "bandwidth")["results"]["dram_read_bytes_per_second"] for s in (first, second)]
    assert rates == pytest.approx([first.bytes_per_second] * 2)
    assert len(first.queues) - len(second.queues) == 3


def test_the_pulse_decodes_in_the_shape_that_a_search_found(monkeypatch):
    monkeypatch.setattr(gemv, "SHAPES", (ring.Shape(256, 64 * KIB), ring.Shape(128, 64 * KIB)))
    before, after = Picky(), Picky()
    run(before, "pulse")
    run(Picky(), "decode")
    run(after, "pulse")
    assert set(threads_of(before, gemv.DECODE)) == {256}
    assert set(threads_of(after, gemv.DECODE)) == {128}


@pytest.mark.parametrize(("name", "busy"), [("pulse", False), ("pulse", True), ("bandwidth", True)])
def test_a_read_beside_a_workload_ignores_the_idle_search(name, busy):
    """A resident worker may join an idle GPU and stay for the workload, so a pulse always does."""
    idle, later = Picky(), Picky(busy=busy)
    run(Picky(), "bandwidth")
    run(idle, "bandwidth")
    assert run(later, name)["outcome"] == "ok"
    assert 128 in threads_of(idle, ring.READ)
    assert 128 not in threads_of(later, ring.READ)
    assert threads_of(later, ring.READ)[0] == ring.STEADY_SHAPE.threads


def test_noise_doesnt_change_the_shape():
    assert launch_shapes.pick([100, 100.1, 99]) == 0
    assert launch_shapes.pick([100, 101, 101.1]) == 1


OWN = ProbeSpec("own", "", "full", ())


def runner_with(session, run):
    return Runner(session, code=lambda spec: run if spec is OWN else code_of(spec))


def failing(error):
    def run(h):
        h.buffers.device(MIB)
        raise error

    return run


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (CudaError("cuMemAlloc", "OUT_OF_MEMORY"), "skipped"),
        (MemoryError(), "skipped"),
        (CudaError("cuLaunchKernel", "INVALID_VALUE"), "failed"),
        (ZeroDivisionError("two\nlines"), "failed"),
    ],
)
def test_an_error_costs_only_its_own_probe(error, outcome):
    session = ScriptedSession(busy=True)
    runner = runner_with(session, failing(error))
    record = runner.run(OWN)
    assert record["outcome"] == outcome and record["reason"] and "\n" not in record["reason"]
    assert not session.gpu.held
    assert runner.run(PROBES["pulse"])["outcome"] == "ok"


def test_a_wrong_answer_outlives_a_later_error():
    def run(h):
        h.judge("read", {"verdict": "inconsistent", "detail": "a bit changed"})
        h.judge("read", {"verdict": "passed"})
        raise MemoryError

    record = runner_with(ScriptedSession(busy=True), run).run(OWN)
    assert (record["outcome"], record["reason"]) == (
        "failed",
        "the read check failed: a bit changed",
    )
    assert record["checks"]["read"]["verdict"] == "inconsistent"


@pytest.mark.parametrize("name", ["cpu", "gemm"])
def test_the_heavy_probes_yield_to_a_busy_gpu(name):
    assert run(ScriptedSession(busy=True), name)["cause"] == "gpu_busy"


@pytest.mark.parametrize("name", ["tensor", "bulk_copy", "unified"])
def test_an_older_gpu_says_what_it_lacks(name):
    record = run(ScriptedSession(replace(H100, capability=(7, 5), managed_memory=False)), name)
    assert record["outcome"] == "unsupported" and record["reason"]


def test_a_driver_that_pools_freed_memory_leaves_room_for_the_later_probes(host):
    host["MemFree"] = 900 * MIB
    session = ScriptedSession()
    runner = Runner(session)
    for name in ("bandwidth", "l2", "tensor"):
        assert runner.run(PROBES[name])["outcome"] == "ok"
        host["MemFree"] = 900 * MIB - session.gpu.most_held
    host["MemFree"] = 520 * MIB
    assert "page cache" in runner.run(PROBES["l2"])["reason"]
    host["MemAvailable"] = GIB
    assert "page cache" not in runner.run(PROBES["l2"])["reason"]


def test_one_wrong_form_fails_the_ladder_but_keeps_the_proven_ones():
    class WrongWhenSparse(ScriptedSession):
        def _sample(self, launch):
            sample = super()._sample(launch)
            wrong = launch.kernel.name == "mma_nvfp4_sparse"
            return replace(sample, checksums={0: 1}) if wrong else sample

    record = run(WrongWhenSparse(), "ladder")
    assert (record["outcome"], record["checks"]["nvfp4_sparse"]["verdict"]) == (
        "failed",
        "unexpected",
    )
    assert set(record["results"]["tensor_flops_per_second"]) == set(record["checks"]) - {
        "nvfp4_sparse"
    }


def test_a_tensor_rate_far_above_a_gb10s_is_a_failure():
    class TooFast(ScriptedSession):
        def _sample(self, launch):
            sample = super()._sample(launch)
            return replace(sample, seconds=sample.seconds / 2)

    record = run(TooFast(busy=True), "tensor")
    assert record["outcome"] == "failed" and "than the hardware can do" in record["reason"]


def test_a_missing_package_is_no_failure_of_the_gpu():
    record = runner_with(ScriptedSession(), lambda h: __import__("no_such_package")).run(OWN)
    assert record["outcome"] == "unsupported" and "no_such_package" in record["reason"]
