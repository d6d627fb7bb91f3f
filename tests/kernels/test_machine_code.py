"""What the assembler made of each kernel. For sm_121a, nothing else has ever looked."""

import re
from collections import Counter
from functools import cache

import pytest

from sparkprobe.kernels import build, listing
from sparkprobe.probe.gpu.worker.tensor import instructions

pytestmark = pytest.mark.slow

CAPABILITIES = {"sm_80": (8, 0), "sm_90a": (9, 0), "sm_121a": (12, 1)}
GB10_SHARED_BYTES = 99 * 1024

MMA_SYNC = {
    "mma_tf32": {"HMMA.1688.F32.TF32": 16},
    "mma_fp16": {"HMMA.16816.F32": 16},
    "mma_bf16": {"HMMA.16816.F32.BF16": 16},
    "mma_int8": {"IMMA.16832.S8.S8": 16},
    "mma_int8_sparse": {"IMMA.SP.16864.S8.S8": 16},
    "wmma_bf16": {"HMMA.16816.F32.BF16": 16},
}
TENSOR_OPCODES = {
    "sm_80": MMA_SYNC,
    "sm_90a": MMA_SYNC
    | {
        "mma_fp8": {"HMMA.16816.F32": 16},  # emulated: two for each of eight
        "wgmma_tf32": {"HGMMA.64x128x8.F32.TF32": 2},
        "wgmma_fp16": {"HGMMA.64x128x16.F32": 2},
        "wgmma_bf16": {"HGMMA.64x128x16.F32.BF16": 2},
        "wgmma_int8": {"IGMMA.64x128x32.S8.S8": 2},
        "wgmma_fp8": {"QGMMA.64x128x32.F32.E4M3.E4M3": 2},
    },
    "sm_121a": MMA_SYNC
    | {
        "mma_fp8": {"QMMA.16832.F32.E4M3.E4M3": 16},
        "mma_mxfp8": {"QMMA.SF.16832.F32.E4M3.E4M3.E8": 16},
        "mma_mxfp4": {"OMMA.SF.16864.F32.E2M1.E2M1.E8": 16},
        "mma_nvfp4": {"OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X": 16},
        "mma_nvfp4_sparse": {"OMMA.SF.SP.168128.F32.E2M1.E2M1.UE4M3.4X": 16},
    },
}
TENSOR = r"[A-Z]G?MMA"

every_arch = pytest.mark.parametrize("arch", CAPABILITIES)


@cache
def entries(arch):
    return {entry.name: entry for entry in listing.find(arch)}


@cache
def disassembly(built):
    return listing.sass(built)


def sass(arch, kernel):
    return disassembly(entries(arch)[kernel].built)[kernel]


def opcodes(code):
    return re.findall(r"\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]+)", code)


def count(code, pattern):
    return Counter(opcode for opcode in opcodes(code) if re.match(pattern, opcode))


def innermost_loop(code, pattern):
    """The shortest span from a label to a branch back to it that holds such an opcode."""
    loops = [
        code[label.end() : branch]
        for label in re.finditer(r"^(\.L_x_\d+):", code, re.M)
        if (branch := code.find(f"`({label[1]})", label.end())) > 0
    ]
    return min((loop for loop in loops if count(loop, pattern)), key=len)


@every_arch
def test_no_kernel_spills_or_has_a_stack_or_outgrows_a_gb10s_shared_memory(arch):
    assert len(entries(arch)) > 20
    for name, entry in entries(arch).items():
        used = entry.resources
        assert used.registers > 0, name
        assert (used.spill_bytes, used.stack_bytes) == (0, 0), name
        assert used.shared_bytes <= GB10_SHARED_BYTES, name


@every_arch
def test_the_compiler_has_no_warning(arch):
    for entry in entries(arch).values():
        assert not re.search("warning|Performance Loss", entry.built.log), entry.built.log


@every_arch
def test_each_round_issues_exactly_the_tensor_instructions_that_are_counted(arch):
    peaks = {form.file for form in instructions.all_forms(CAPABILITIES[arch])}
    in_peaks = [name for name, entry in entries(arch).items() if entry.file in peaks]
    with_tensor_work = {name for name in in_peaks if count(sass(arch, name), TENSOR)}
    assert with_tensor_work == set(TENSOR_OPCODES[arch])
    for kernel, expected in TENSOR_OPCODES[arch].items():
        code = sass(arch, kernel)
        assert count(code, TENSOR) == expected, kernel
        loop = innermost_loop(code, TENSOR)
        assert count(loop, TENSOR) == expected, kernel
        assert not count(loop, "LDG|LDL|LDS|STL"), kernel


@every_arch
def test_the_forms_claim_the_work_that_their_opcodes_do(arch):
    claimed = {form.kernel.name: form for form in instructions.all_forms(CAPABILITIES[arch])}
    assert set(claimed) == {*TENSOR_OPCODES[arch], "fma_fp32"}
    for kernel, expected in TENSOR_OPCODES[arch].items():
        ((opcode, issued),) = expected.items()
        shape = re.search(r"\.(16)(8)(\d+)\.|\.(\d+)x(\d+)x(\d+)\.", opcode)
        m, n, k = (int(side) for side in shape.groups() if side)
        assert claimed[kernel].operations_per_round == issued * 2 * m * n * k, kernel
        assert claimed[kernel].emulated == bool(count(sass(arch, kernel), "F2FP")), kernel


@every_arch
def test_fp32_keeps_every_multiplication_in_its_loop(arch):
    (form,) = instructions.forms_of(CAPABILITIES[arch], "fp32")
    issued = count(innermost_loop(sass(arch, "fma_fp32"), "FFMA"), "FFMA").total()
    assert issued * 2 * 32 == form.operations_per_round


@every_arch
@pytest.mark.parametrize(
    ("kernel", "loads", "stores"),
    [("stream_read", 4, 0), ("resident_read", 4, 0), ("stream_copy", 1, 1), ("decode", 4, 0)],
)
def test_memory_loops_move_sixteen_bytes_at_a_time_past_l1(arch, kernel, loads, stores):
    loop = innermost_loop(sass(arch, kernel), "LDG")
    assert count(loop, "LDG") == {"LDG.E.128.STRONG.GPU": loads}
    assert count(loop, "STG").total() == count(loop, r"STG.*\.128").total() == stores


@every_arch
@pytest.mark.parametrize("kernel", ["stream_read", "strided_read", "random_read", "pattern_verify"])
def test_a_brief_block_adds_its_checksum_once_and_not_for_each_warp(arch, kernel):
    before, after = sass(arch, kernel).split("BAR.SYNC")
    assert count(before, r"STS|REDG?\.E\.ADD") == {"STS.64": 1}
    assert count(after, r"REDG?\.E\.ADD").total() == 2  # the checksum, and the count of blocks


@every_arch
def test_a_write_reads_nothing_but_its_table(arch):
    code = sass(arch, "stream_write")
    assert count(code, "LDG|STG") == {"LDG.E.128.CONSTANT": 4, "STG.E.128": 4}


@every_arch
def test_a_page_touch_is_timed_until_its_value_is_used(arch):
    loop = innermost_loop(sass(arch, "touch_pages"), "LDG")
    touches = count(loop, "LDG").total()
    assert re.findall(r"CLOCKLO|LDG|STS", loop) == ["CLOCKLO", "LDG", "STS", "CLOCKLO"] * touches


@every_arch
def test_each_hop_of_the_chase_loads_from_the_last_ones_result(arch):
    hops = re.findall(r"LDG\S* (R\d+), \S*\[(R\d+)\.64\]", sass(arch, "chase"))[1:]
    assert len(hops) == 16
    assert [address for _, address in hops] == [hops[i - 1][0] for i in range(16)]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_121a"])
def test_the_bulk_copy_moves_no_data_through_registers(arch):
    assert count(sass(arch, "bulk_copy"), "UBLKCP|LDG|STG") == {"UBLKCP.S.G": 1, "UBLKCP.G.S": 1}


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (10, 0), (12, 0)])
def test_other_gpus_have_a_kernel_for_every_form_that_is_listed_for_them(capability):
    arch = build.architecture(*capability)
    listed = instructions.all_forms(capability)
    built = {e.name for file in {form.file for form in listed} for e in listing.find(arch, file)}
    assert built == {form.kernel.name for form in listed}


@pytest.mark.parametrize("precision", [p.name for p in instructions.PRECISIONS.values() if p.scale])
def test_a_block_scaled_form_is_given_the_scales_of_a_and_then_of_each_piece_of_b(precision):
    kernel = f"mma_{precision}"
    code = listing.ptx(entries("sm_121a")[kernel].built)[kernel]
    scales = re.findall(r"\{(%r\d+)\}, \{0, 0\}, \{(%r\d+)\}, \{0, 0\};", code)
    assert len(scales) == 16
    of_a, of_b = map(set, zip(*scales, strict=True))
    assert (len(of_a), len(of_b - of_a)) == (1, 8)
