"""Batch normalization."""

from tunery.primitives.bnorm.block_io import BlockIo
from tunery.primitives.bnorm.checks import checks
from tunery.primitives.bnorm.portable import Portable
from tunery.primitives.bnorm.problem import BatchNorm
from tunery.primitives.bnorm.reference import Reference
from tunery.primitives.bnorm.single_launch import SingleLaunch
from tunery.primitives.implementation import Primitive

PRIMITIVE = Primitive(
    BatchNorm,
    implementations=(
        SingleLaunch(),
        Portable("channels_last", "channels-last", lambda each: each.is_channels_last),
        Portable("channels_first", "plain with inner spatial axes", lambda each: each.is_planar),
        Portable("blocked", "blocked", lambda each: not each.tag.islower()),
        BlockIo(),
        Reference(),
    ),
    checks=checks,
    examples=(
        "bnorm --dir=FWD_D --dt=bf16 --tag=nhwc --flags=CHR --momentum=0.1 mb8ic72ih19",
        "bnorm --dir=BWD_DW --dt=f16 --tag=nhwc --flags=CHA mb5ic64ih23",
        "bnorm --dir=FWD_D --dt=f32 --tag=nchw --flags=CHA --relu-limit=6 mb6ic19ih14",
        "bnorm --dir=BWD_DW --dt=f32 --tag=nChw16c --flags=CHR --inplace=true mb3ic40ih11",
        "bnorm --dir=FWD_I --dt=s8 --tag=nhwc --flags=GCH --attr-post-ops=relu mb4ic35ih9",
    ),
)
