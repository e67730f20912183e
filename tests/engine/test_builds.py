"""The engine under AddressSanitizer and UBSan, on AArch64, and on x86 CPUs that lack instructions."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from covault_compiler.circuits.integers import add
from covault_compiler.program.builder import Builder
from covault_compiler.program.encoding import image
from covault_compiler.program.lanes import Lanes
from tests.support.redis_server import require_command

NATIVE = Path(__file__).parents[2] / "native"


def program():
    builder = Builder()
    rows = builder.load(150, 3)
    views = Lanes(71, 140, ((4, 1), (3, -9), (0, -5))), Lanes.listed(i * i % 150 for i in range(71))
    (sums,) = builder.map(
        lambda x, y: [add(x, [~bit for bit in y])], *(builder.take(rows, view) for view in views)
    )
    wide = builder.load(8300, 1)
    combs = Lanes.runs(4100, 3, 4, 8), Lanes.repeated(4100, 1, 4), Lanes.strided(4100, 8299, -2)
    builder.update(
        lambda x, y, z: [[x[0] & y[0] ^ z[0]]],
        [builder.take(kept := builder.copy(wide), combs[0])],
        *(builder.take(wide, view) for view in combs[1:]),
    )
    builder.store(kept)
    builder.store(builder.concat([sums[:3], builder.take(rows, Lanes(64, 8))]))
    return image(builder.finish()).code


def build(folder, flags, *options):
    require_command("cmake")
    configure = ["-S", NATIVE, "-B", folder, "-DCOVAULT_EXERCISE=ON", f"-DCMAKE_CXX_FLAGS={flags}", *options]
    for arguments in (configure, ["--build", folder, "--parallel", "2"]):
        subprocess.run(["cmake", *arguments], check=True)
    return folder / "exercise"


def output(*command):
    return subprocess.run(command, input=program(), stdout=subprocess.PIPE, check=True).stdout.decode()


def digests(*command):
    return dict(line.split() for line in output(*command, "digest").splitlines())


@pytest.fixture(scope="module")
def sanitised(tmp_path_factory):
    return build(
        tmp_path_factory.mktemp("sanitised"), "-fsanitize=address,undefined -fno-sanitize-recover=all"
    )


def test_the_paths_agree_under_sanitisers(sanitised):
    assert len(set(digests(sanitised).values())) == 1


@pytest.mark.parametrize("count", [400, pytest.param(200_000, marks=pytest.mark.long)])
def test_damaged_programs_under_sanitisers(sanitised, count):
    assert 0.3 * count < int(output(sanitised, "fuzz", str(count))) < 0.9 * count


@pytest.mark.long
def test_aarch64_computes_the_same_bytes(sanitised, tmp_path):
    require_command("aarch64-linux-gnu-g++")
    require_command("qemu-aarch64")
    target = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
    ]
    assert digests("qemu-aarch64", build(tmp_path, "-O2 -static", *target)) == {
        "neon": digests(sanitised).popitem()[1]
    }


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it emulates older x86 CPUs")
@pytest.mark.parametrize(("cpu", "said"), [("Nehalem", "no AES instructions"), ("Westmere", "['aesni'] 128")])
def test_older_cpus(cpu, said):
    require_command("qemu-x86_64")
    code = """
from covault.mpc.engines import load_engine
engine = load_engine("native")
print(engine.paths(), len(engine.fold(bytes(2048), bytes(16))))"""
    # The host may have tied NumPy's BLAS to its own CPU.
    env = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    ran = subprocess.run(
        ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", code], capture_output=True, text=True, env=env
    )
    assert said in ran.stdout + ran.stderr
