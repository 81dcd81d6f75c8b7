import platform
from pathlib import Path

import numpy as np
import pytest

import tfhost
from support import needs
from support.compile import compile_plugin
from support.differential import Comparison
from tfhost.errors import Error, InvalidArgumentError

SOURCES = needs.ROOT / "plugins/cpu_kernels"
_FLAGS = {"baseline": (), "avx2": ("avx2", "fma"), "avx512": ("avx512bw", "avx512dq", "avx512vl")}
# An emulator of another architecture shows its host's flags.
_CPU = set(Path("/proc/cpuinfo").read_text().split() if platform.machine() == "x86_64" else ())
INSTRUCTION_SETS = [name for name, flags in _FLAGS.items() if _CPU.issuperset(flags)]
# AVX-512 has tiles and panels of its own shape, which plain code can try on any processor.
# That build also sums integers as VNNI does.
EMULATED = [] if "avx512" in INSTRUCTION_SETS else ["sixteen-lanes"]

_CHOOSE_WIDE = """
namespace cpu {
extern const Routines kWide[2];
const Routines& ChooseRoutines() { return kWide[1]; }
// These use no vector routine, so they are left out of the build.
void RegisterImage() {}
void RegisterSparse() {}
void RegisterText() {}
}
"""


@pytest.fixture(scope="session")
def wide_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sixteen-lanes")
    files = sorted([*SOURCES.glob("compute/*.cc"), *SOURCES.glob("ops/*.cc")])
    unity = folder / "unity.cc"
    unity.write_text("".join(f'#include "{file}"\n' for file in files) + _CHOOSE_WIDE)
    flags = [f"-I{SOURCES}", "-O0", "-w", "-DLANES=16", "-DROUTINES=kWide", "-DKEEP_LOOPS"]
    flags += ["-Wno-psabi", "-fvisibility=hidden"]
    compile_plugin(
        folder / "libwide.so", unity, SOURCES / "simd/routines.cc", flags=flags, cxx=True
    )
    return tfhost.Host(plugin_dirs=[folder])


@pytest.fixture(params=INSTRUCTION_SETS + EMULATED)
def compare(request, host, monkeypatch):
    if request.param in EMULATED:
        return Comparison(request.getfixturevalue("wide_host"), request.node.originalname)
    monkeypatch.setenv("TFHOST_CPU_ISA", request.param)
    return Comparison(host, request.node.originalname)


@pytest.fixture
def compare_once(request, host):
    """For kernels that are the same on every instruction set."""
    return Comparison(host, request.node.originalname)


def _bits(array):
    return array.tolist() if array.dtype == object else array.tobytes()


class ExactComparison(Comparison):
    def agree(self, op, *inputs, **attrs):
        """Both kernels give the same bits or the same error. Says whether the inputs were valid."""
        try:
            expected = self.reference(op, *inputs, **attrs)
        except (Error, ValueError, IndexError) as error:
            # A session reports NumPy's own errors as invalid arguments.
            with pytest.raises(type(error) if isinstance(error, Error) else InvalidArgumentError):
                self.native(op, *inputs, **attrs)
            return False
        arrays = [x for given in inputs for x in (given if isinstance(given, list) else [given])]
        before = list(map(_bits, arrays))
        actual = self.native(op, *inputs, threads=self.pick(1, 2, 3), **attrs)
        assert before == list(map(_bits, arrays)), "an input was overwritten"
        for ours, theirs in zip(actual, map(np.asarray, expected), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (op, inputs, attrs)
            is_same = _bits(ours) == _bits(theirs)
            assert is_same, (op, inputs, attrs, ours, theirs)
        return True


@pytest.fixture
def exact(request, host):
    """For kernels that do not round, or round as NumPy does."""
    return ExactComparison(host, request.node.name)
