"""Reorder: the same tensor in another layout or type."""

from tunery.primitives.implementation import Primitive
from tunery.primitives.reorder.block_io import BlockIo
from tunery.primitives.reorder.checks import checks
from tunery.primitives.reorder.gather import Gather
from tunery.primitives.reorder.miopen import Miopen
from tunery.primitives.reorder.problem import Reorder
from tunery.primitives.reorder.reference import Reference
from tunery.primitives.reorder.skewed import Skewed
from tunery.primitives.reorder.tiled import Copy, Transpose

PRIMITIVE = Primitive(
    Reorder,
    implementations=(Copy(), Transpose(), Skewed(), Gather(), BlockIo(), Miopen(), Reference()),
    checks=checks,
    examples=(
        "reorder --sdt=bf16 --ddt=bf16 --stag=nchw --dtag=nhwc 4x72x7x7",
        "reorder --sdt=f16 --ddt=f16 --stag=nhwc --dtag=nchw 2x24x19x19",
        "reorder --sdt=f32 --ddt=bf16 --stag=nchw --dtag=nChw16c 2x40x8x10",
        "reorder --sdt=f32 --ddt=f8_e4m3 --stag=aBx16b --dtag=aBx8b 3x17x9x5",
        "reorder --sdt=f16 --ddt=s8 --stag=nhwc --dtag=nChw32c --attr-scales=dst:per_dim_1"
        " --attr-zero-points=dst:common:3 --attr-post-ops=sum:0.5 2x3x30x31",
    ),
)
