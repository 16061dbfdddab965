"""Each tile compiles to the instructions that it was designed around, whatever CPU runs the tests."""

import platform
import re
from dataclasses import replace

import pytest

from gougu.kernels import codes, contest, isa, routines, tiles
from gougu.kernels.formulas import Formula
from gougu.kernels.layout import Tile

BY_NAME = {each.name: each for each in isa.INSTRUCTION_SETS}


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM's x86 back end")
@pytest.mark.parametrize(
    ("name", "cpu", "instruction", "count"),
    [
        ("avx512-vnni", "znver4", r"vpdpbusd.*zmm", 24),
        ("avx512-vnni", "cascadelake", r"vpdpbusd.*zmm", 24),
        ("avx-vnni", "alderlake", r"\{vex\}\s+vpdpbusd.*ymm", 12),
        ("avx-vnni", "cascadelake", r"vpdpbusd.*ymm", 12),
        ("avx2", "haswell", r"vpmaddubsw.*ymm", 12),
    ],
)
def test_the_inner_loop_keeps_its_sums_in_registers(name, cpu, instruction, count):
    machine = routines.target_machine(isa.host()._replace(cpu=cpu, features=""))
    tile = Tile(BY_NAME[name], Formula("dot"), "int8", "bounds")
    assembly = machine.emit_assembly(routines.build(tiles.sweep, "sweep", machine, tile=tile))
    [loop] = [block for block in re.split(r"\n\s+j\w+\s|\n\.LBB", assembly) if re.search(instruction, block)]
    assert len(re.findall(instruction, loop)) == count
    assert "(%rsp)" not in loop


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM's x86 back end")
@pytest.mark.parametrize(("name", "cpu"), [("avx512-vnni", "znver4"), ("avx-vnni", "alderlake")])
def test_gathered_tiles_and_codes_compile_for_vnni(name, cpu):
    machine, chosen = routines.target_machine(isa.host()._replace(cpu=cpu, features="")), BY_NAME[name]
    shapes = [(contest.sweep, chosen.narrowed(2)), (contest.sweep, chosen.narrowed(99))]
    shapes += [(source, replace(chosen, rows=16)) for source in (contest.sift, contest.tabulate)]
    builds = [
        (source, {"tile": Tile(shape, Formula("cosine"), "int8", "bounds", gathered=True)}) for source, shape in shapes
    ]
    builds += [(source, {"bits": 4, "isa": chosen}) for source in (codes.estimate, codes.aim_at_row)]
    for source, settings in builds:
        assert "vpdpbusd" in machine.emit_assembly(routines.build(source, "routine", machine, **settings))


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ("+avx2,+avx512vnni,-avxvnni", ["avx512-vnni", "avx-vnni", "avx2", "portable"]),
        ("+avx2,-avx512vnni,+avxvnni", ["avx-vnni", "avx2", "portable"]),
        ("+avx2,+avx512f,-avx512vnni,+avxvnniint8", ["avx2", "portable"]),
        ("+neon", ["portable"]),
        ("+neon,+dotprod", ["arm-dot", "portable"]),
    ],
)
def test_a_cpu_is_offered_only_what_it_runs(features, expected):
    target = isa.Target("", "", features)
    assert [each.name for each in isa.INSTRUCTION_SETS if each.runs_on(target)] == expected


@pytest.mark.skipif(platform.machine() not in ("aarch64", "arm64"), reason="needs LLVM's Arm back end")
@pytest.mark.parametrize("cpu", ["apple-m1", "neoverse-n1"])
def test_arms_inner_loop_keeps_its_sums_in_registers(cpu):
    machine = routines.target_machine(isa.host()._replace(cpu=cpu, features=""))
    tile = Tile(BY_NAME["arm-dot"], Formula("dot"), "int8", "bounds")
    assembly = machine.emit_assembly(routines.build(tiles.sweep, "sweep", machine, tile=tile))
    [loop] = [block for block in re.split(r"\n\s+b\.\w+\s|\n\.?LBB", assembly) if "sdot" in block]
    assert loop.count("sdot") == 24
    assert "[sp" not in loop


def test_the_environment_chooses_the_instruction_set(monkeypatch):
    monkeypatch.setenv("GOUGU_ISA", "portable")
    assert isa.in_use().name == "portable"
    monkeypatch.setenv("GOUGU_ISA", "mmx")
    with pytest.raises(ValueError, match=r"this CPU runs only: .*portable"):
        isa.in_use()
