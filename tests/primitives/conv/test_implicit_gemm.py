import pytest

from tests.primitives.conv.cases import assert_implementation
from tunery.primitives import parse_problem
from tunery.primitives.conv import source
from tunery.primitives.conv.implicit_gemm import ImplicitGemm

SHAPES = (
    "mb3ic24oc40ih9kh3ph1",
    "g1ic64iw8oc17ow4kw3sw2pw1",
    "g2mb3ic6oc10id4ih6iw7kd2kh3kw2sd1sh2sw3pd1ph2pw0dh1",
    "ic8ih10oc8oh4kh3",
    "ic16oc12ih9kh1sh2",
    "ic4oc6iw29kw5sw4dw5pw7",
)


@pytest.mark.parametrize("direction", ["FWD_B", "BWD_D", "BWD_WB"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_direction_equals_the_oracle(backend, compiler, direction, shape):
    assert_implementation(backend, compiler, f"conv --dir={direction} {shape}", "implicit_gemm")


@pytest.mark.parametrize(
    "text",
    [
        "--dt=bf16 --attr-post-ops=sum:0.5+add:f32:14+swish:1 mb1ic96oc8ih4kh3ph1",
        "--dt=u8:s8:s32 --attr-zero-points=src:per_dim_1+wei:common:2 mb1ic64oc6ih3kh3ph1",
        "--dir=BWD_D --dt=f16 mb1ic4oc160iw6kw3sw2pw1",
        "--dir=BWD_WB --dt=bf16:f32:bf16 mb40ic4oc72ih14kh1",
    ],
)
def test_split_reductions_equal_the_oracle(backend, compiler, text):
    configs = ImplicitGemm().configs(parse_problem(text), backend.device)
    most = max(each["splits"] for each in configs)
    assert most > 1
    assert_implementation(backend, compiler, text, "implicit_gemm", splits=most)


@pytest.mark.parametrize(
    "options",
    [
        "--dt=s8:s8:u8 --stag=abx --dtag=aBx16b --attr-scales=wei:per_oc+dst:common:9"
        " --attr-zero-points=src:common:-3+dst:common:5 --attr-post-ops=sum:0.3+relu",
        "--dir=BWD_D --dt=bf16 --stag=aBx8b --wtag=xba",
        "--dir=BWD_W --dt=f16 --bia-dt=f16 --wtag=ABx8b4a --dtag=abx",
    ],
)
def test_other_layouts_go_through_nested_reorders(backend, compiler, options):
    assert_implementation(backend, compiler, f"{options} ic12oc20ih7kh3ph1", "implicit_gemm")


@pytest.mark.parametrize("direction", ["FWD_D", "BWD_D", "BWD_W"])
def test_offsets_into_the_padding_also_wrap_rightly_in_64_bits(
    backend, compiler, monkeypatch, direction
):
    text = f"--dir={direction} mb2ic4oc8ih11kh3sh2ph2"
    huge = parse_problem(text.replace("mb2", "mb5000000"))
    assert source.constants(huge)["INDEX"] == "u64"
    monkeypatch.setattr(source, "index_type", lambda *_: "u64")
    assert_implementation(backend, compiler, text, "implicit_gemm")
