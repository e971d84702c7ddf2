import pytest

from tests.primitives.conv.cases import assert_implementation
from tunery.primitives import parse_problem
from tunery.primitives.conv.winograd import Winograd


@pytest.mark.parametrize(
    ("text", "tile"),
    [
        ("--dir=FWD_D mb1ic80ih73oc192kh3ph0", 2),
        ("--dt=bf16 --attr-post-ops=sum+relu:0.1 g2ic18oc20ih10oh4kh3iw7kw3pw3", 2),
        ("--alg=wino --stag=abx mb3ic16oc9ih9kh3ph1", 4),
    ],
)
def test_any_padding_equals_the_oracle(backend, compiler, text, tile):
    assert_implementation(backend, compiler, text, "winograd", tile=tile)


def test_the_tile_that_rounds_needs_permission(backend):
    def tiles(algorithm):
        problem = parse_problem(f"--alg={algorithm} ic16oc16ih8kh3")
        return {each["tile"] for each in Winograd().configs(problem, backend.device)}

    assert (tiles("direct"), tiles("auto")) == ({2}, {2, 4})
