import io
import json

import pytest

from tests.service.cli.running import outcome


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status, printed = outcome(capsys, "problems", *arguments)
        return status, *printed

    return run


def test_files_texts_and_standard_input_are_listed_together(run, tmp_path):
    (tmp_path / "shapes").write_text('ic8ih4n"bn1*3"')
    arguments = tmp_path / "shapes", "bnorm", "ic8ih4", "-", "--dt=bf16,f64", "--json"
    status, out, err = run(*arguments, stdin="2x3")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [(line["problem"].split()[0], line["count"]) for line in lines] == [
        ("bnorm", 4),
        ("reorder", 1),
    ]
    assert "skipped bnorm --dt=f64 ic8ih4 (4 uses): Tunery has no f64 kernels" in err


def test_its_json_reads_back_unchanged(run):
    _, out, _ = run("--json", 'bnorm --dt=f16,bf16 ic8eps1e-5n"a*2"', "--kind", "bnorm,conv")
    assert run("--json", stdin=out)[1] == out != ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.log"], "no such file"),
        (["ic8zz1"], "unknown key"),
        (["ic8", "--kind=pool"], "unknown kind"),
        (["ic8", "--kind=conv"], "no problem that Tunery covers"),
        (["conv", "-"], "write --kind=conv"),
        (["."], "can't be read"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert message in err


def test_a_kind_is_not_taken_for_a_folder_of_its_name(run, tmp_path, monkeypatch):
    (tmp_path / "bnorm").mkdir()
    monkeypatch.chdir(tmp_path)
    assert run("bnorm", "ic8")[0] == 0
