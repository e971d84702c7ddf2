from importlib.metadata import EntryPoint

import pytest

from tunery import TuneryError, primitives
from tunery.primitives.bnorm.reference import Reference

NAMESAKE = Reference()


@pytest.mark.parametrize(
    ("group", "value", "cause"),
    [
        ("implementations.bnorm", f"{__name__}:Reference", "an instance of Implementation"),
        ("implementations.bnorm", f"{__name__}:NAMESAKE", "is called reference, as another"),
        ("implementations.bnorm", f"{__name__}:ABSENT", "can't be loaded: .*ABSENT"),
        ("primitives", "tunery.primitives.reorder:PRIMITIVE", "kind, reorder, as its name"),
    ],
)
def test_a_faulty_entry_point_is_named_with_its_cause(monkeypatch, group, value, cause):
    entry = EntryPoint("added", value, f"tunery.{group}")
    monkeypatch.setattr(primitives, "kinds", lambda: ("bnorm", "added"))
    monkeypatch.setattr(primitives, "_entry_points", lambda _: {entry.name: entry})
    with pytest.raises(TuneryError, match=f"entry point `added = .*{cause}"):
        primitives.primitive.__wrapped__("added" if group == "primitives" else "bnorm")
