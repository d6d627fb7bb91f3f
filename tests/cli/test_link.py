"""`sparkprobe link` with a real iperf3, on loopback and in network namespaces of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from support.links import port, write_files
from support.programs import ROOT, SPARKPROBE, free_port, missing, program, sparkprobe, wait_for

pytestmark = pytest.mark.slow
MEGABIT = 1e6 / 8
SHAPE = "root tbf rate 40mbit burst 128kb latency 20ms"


@pytest.fixture(autouse=True)
def _programs():
    for name in ("iperf3", "ip", "tc"):
        program(name)


@contextmanager
def started(*command, env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


class Network:
    """A network namespace, which lasts as long as `running`."""

    def __init__(self, running, beside=None):
        unshare = (*beside.enter, "unshare", "-n") if beside else ("unshare", "-Urn")
        holder = running.enter_context(started(*unshare, "sh", "-c", "echo; exec cat"))
        if not holder.stdout.readline():
            missing("user namespaces")
        self.pid = holder.pid
        self.enter = ("nsenter", "-U", "-n", "--preserve-credentials", "-t", str(self.pid))
        self.run("ip link set lo up")

    def run(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)


@pytest.fixture
def here():
    with ExitStack() as running:
        yield Network(running)


@pytest.fixture
def there(here):
    with ExitStack() as running:
        there = Network(running, here)
        here.run(f"ip link add near type veth peer far netns {there.pid}")
        here.run("ip address add 192.0.2.1/24 dev near; ip link set near up")
        there.run("ip address add 192.0.2.2/24 dev far; ip link set far up")
        yield there


@contextmanager
def serving(host="127.0.0.1", enter=(), env=None):
    with started(*enter, *SPARKPROBE, "link", "--serve", f"{host}:0", env=env) as server:
        line = server.stdout.readline()
        assert line, server.stderr.read()
        yield server, line.split()[-1]


def measure(address, *flags, enter=(), env=None):
    command = [*enter, *SPARKPROBE, "link", address, "--seconds", "1", *flags]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))


def rates(report, kind):
    return [test.get("bytes_per_second") for test in report["tests"] if test["kind"] == kind]


def test_it_passes_on_loopback_and_strangers_do_not_use_up_the_server():
    with serving() as (server, address):
        for said in (b"", b"GET / HTTP/1.1\r\n\r\n", b"[]\n", b'{"sparkprobe_link": 2}\n'):
            with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as stranger:
                stranger.sendall(said)
        done = measure(address, "--expect", "50 Mb/s")
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith("OK: lo carries ")
        assert "no cable was tested" in done.stdout
        assert server.wait(60) == 0
        assert server.stdout.read() == f"127.0.0.1 says: {done.stdout.splitlines()[0]}\n"


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_it_fails_on_a_loopback_that_is_shaped_to_be_slow(here, host):
    here.run(f"tc qdisc add dev lo {SHAPE}")
    with serving(host, here.enter) as (_, address):
        done = measure(address, "--json", enter=here.enter)
    report = json.loads(done.stdout)
    assert (done.returncode, report["schema"], report["status"]) == (1, 1, "warning")
    assert all(0 < rate < 44 * MEGABIT for rate in rates(report, "tcp"))


def test_a_link_that_is_slow_one_way_is_named_and_judged_by_its_interface(here, there):
    there.run(f"tc qdisc add dev far {SHAPE}")
    with serving("192.0.2.2", there.enter) as (_, address):
        done = measure(address, "--json", enter=here.enter)
    report = json.loads(done.stdout)
    send, receive = rates(report, "tcp")
    assert (done.returncode, report["bytes_per_second"]) == (1, receive)
    assert 0 < receive < 44 * MEGABIT < send
    assert (report["local"]["interface"], report["remote"]["interface"]) == ("near", "far")
    assert report["expected_bytes_per_second"] == 9400 * MEGABIT  # a veth claims 10 Gb/s


_FLOOD = """
import socket
out = socket.socket(type=socket.SOCK_DGRAM)
print(flush=True)
while True:
    out.sendto(bytes(1400), ("192.0.2.2", 9))
"""


def test_a_link_in_use_is_left_alone_unless_forced(here, there):
    with (
        serving("192.0.2.2", there.enter) as (_, address),
        started(*here.enter, sys.executable, "-c", _FLOOD) as flood,
    ):
        flood.stdout.readline()
        refused = measure(address, "--expect", "1Mbps", enter=here.enter)
        assert (refused.returncode, "near already carries" in refused.stderr) == (3, True)
        assert measure(address, "--expect", "1Mbps", "--force", enter=here.enter).returncode == 0


@pytest.mark.parametrize(
    ("gigabits", "fault", "code", "outcome", "says"),
    [
        ("109.28 104.5", "", 0, "ok", ""),
        ("109.28 0.01", "", 1, "ok", ""),
        ("", "no_route", 3, "failed", "Unable to Connect"),
        ("", "ignores_bind", 3, "failed", "listened on more than 127.0.0.1"),
        ("", "old", 0, "skipped", "too old"),
    ],
)
def test_rdma_is_measured_by_perftest(here, tmp_path, gigabits, fault, code, outcome, says):
    script = (ROOT / "tests/support/stand_in_perftest.py").read_text()
    (tmp_path / "ib_write_bw").write_text(f"#!{sys.executable}\n{script}")
    (tmp_path / "ib_write_bw").chmod(0o755)
    env = {
        "SPARKPROBE_ROOT": str(write_files(tmp_path, port(name="lo"))),
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "STAND_IN_GBITS": gigabits,
        "STAND_IN_FAULT": fault,
    }
    with serving(enter=here.enter, env=env) as (_, address):
        done = measure(address, "--json", "--expect", "50 Mb/s", enter=here.enter, env=env)
    tests = json.loads(done.stdout)["tests"][2:]
    assert (done.returncode, [test["outcome"] for test in tests]) == (code, [outcome] * 2)
    assert all(says in test.get("reason", "") for test in tests)
    measured = [test["bytes_per_second"] * 8e-9 for test in tests if outcome == "ok"]
    assert measured == pytest.approx([float(rate) for rate in gigabits.split()])


def _iperfs(process):
    return [child for child in psutil.Process(process.pid).children() if child.name() == "iperf3"]


def _have_ended(processes):
    try:
        return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(("side", "how"), [(0, signal.SIGKILL), (1, signal.SIGINT)])
def test_servers_keep_to_their_address_and_nothing_outlives_a_broken_test(here, side, how):
    here.run(f"tc qdisc add dev lo {SHAPE}")
    enter = (*here.enter, "env", "--default-signal=INT")  # a background job ignores it
    with (
        serving(enter=enter) as (server, address),
        started(*enter, *SPARKPROBE, "link", address, "--seconds", "60") as client,
    ):
        children = wait_for(lambda: _iperfs(client)) + _iperfs(server)
        listening = subprocess.check_output([*here.enter, "ss", "-Hltn"], text=True).splitlines()
        assert {line.split()[3].split(":")[0] for line in listening} == {"127.0.0.1"}
        (server, client)[side].send_signal(how)
        assert client.wait(40) in (3, 130)
        assert server.wait(40) != 0
        assert "Traceback" not in client.stderr.read() + server.stderr.read()
        assert wait_for(lambda: _have_ended(children))


def test_serving_a_bare_port_says_that_only_this_machine_can_reach_it():
    done = sparkprobe("link", "--serve", "0", "--wait", "0.1s")
    assert "No other machine can reach 127.0.0.1" in done.stdout
    assert "On the other machine" not in done.stdout


def test_without_iperf3_it_says_how_to_install_it(tmp_path):
    for flags in ((), ("--serve",)):
        done = sparkprobe("link", *flags, f"127.0.0.1:{free_port()}", env={"PATH": str(tmp_path)})
        assert (done.returncode, "sudo apt install iperf3" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("127.0.0.1", "isn't HOST:PORT"),
        ("127.0.0.1:5301", "First run `sparkprobe link --serve 127.0.0.1:5301`"),
        ("127.0.0.1:5301 --seconds 0", "from 1 to 60"),
        ("--serve 127.0.0.1:5301 --expect 1Gb/s", "for the other side"),
        ("--serve 192.0.2.7:5301", "can't listen on 192.0.2.7:5301"),
        ("--serve 127.0.0.1:5301 --wait 0.1s --json", "no test came within 100 ms"),
    ],
)
def test_what_cannot_be_tested_exits_3_with_the_cause(here, arguments, says):
    command = [*here.enter, *SPARKPROBE, "link", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "")
    assert says in done.stderr
