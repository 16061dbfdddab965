import pytest

from benchmarks.blas import require_widest
from gougu.kernels.isa import Target

AVX512, AVX2, ARM = "+avx2,+avx512f", "+avx2,-avx512f", "+neon,+dotprod"


@pytest.mark.parametrize(
    ("features", "in_use", "narrow", "advised"),
    [
        (AVX512, ["SkylakeX", "Barcelona"], "Barcelona", "SkylakeX"),
        (AVX512, ["Haswell", "Haswell"], "Haswell", "SkylakeX"),
        (AVX2, ["Zen", "Prescott"], "Prescott", "Haswell"),
    ],
)
def test_a_handicapped_rival_stops_the_benchmarks(features, in_use, narrow, advised):
    with pytest.raises(SystemExit, match=f"its {narrow} kernels.*OPENBLAS_CORETYPE={advised}"):
        require_widest(Target("", "", features), in_use)


@pytest.mark.parametrize(
    ("features", "in_use"), [(AVX512, ["Cooperlake", "SkylakeX"]), (AVX2, ["Haswell", "Zen"]), (ARM, ["neoversen1"])]
)
def test_rivals_at_full_speed_may_race(features, in_use):
    assert require_widest(Target("", "", features), in_use) is None
