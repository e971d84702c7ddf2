import io

import pytest

from tunery.errors import InputError
from tunery.formats import Upload, read_workload
from tunery.primitives import parse_problem


def keys(*sources, **settings):
    return [entry.problem.key for entry in read_workload(sources, **settings).entries]


def keys_of(*texts):
    return [parse_problem(text).key for text in texts]


def test_options_stick_until_replaced_emptied_or_reset():
    batch = "--dt=bf16 --flags=CH ic1 # ic9\nic2 --flags= ic3 --dt=f16 ic4\n--reset ic5"
    assert keys(batch) == keys_of(
        *("--dt=bf16 --flags=CH ic1", "--dt=bf16 --flags=CH ic2"),
        *("--dt=bf16 ic3", "--dt=f16 ic4", "ic5"),
    )


def test_lists_multiply_and_continue_over_lines():
    assert keys("--dt=f32, \\\n  f16 --flags=,\\\nG ic1") == keys_of(
        "ic1", "--flags=G ic1", "--dt=f16 ic1", "--dt=f16 --flags=G ic1"
    )


def test_the_kind_follows_from_the_descriptor():
    assert [key.split()[0] for key in keys("ic8ih4 2x3 ic8ih4oc8kh1")] == [
        "bnorm",
        "reorder",
        "conv",
    ]


def test_repeats_add_up_and_the_most_used_come_first():
    workload = read_workload(['ic1 ic2n"a*3" ic2eps0.1_n"b*2&c#d" ic1'])
    assert [(e.problem.channels, e.count, e.names) for e in workload.entries] == [
        (2, 6, ("a", "b", "c#d")),
        (1, 2, ()),
    ]


def test_problem_texts_and_command_lines_stand_alone():
    batch = (
        "bnorm --flags=CH ic1\nbnorm ic2\nreorder --ddt=s8 2x3\n"
        "./benchdnn --bnorm --engine=gpu -v5 --mode=P \\\n --dt=f16 \\\n ic3\n"
        "./benchdnn --conv --cfg=u8s8u8 --dir=FWD_I ic8ih4oc8kh1"
    )
    assert keys(batch) == keys_of(
        *("--flags=CH ic1", "ic2", "--ddt=s8 2x3", "--dt=f16 ic3"),
        "--dt=u8:s8:u8 --dir=FWD_I ic8ih4oc8kh1",
    )


def test_options_of_the_caller_are_the_start_state():
    options = {"dt": "bf16", "mb": "32", "flags": "CH"}
    assert keys("ic1 --dt=f16 ic2 --reset 2x3", options=options) == keys_of(
        "--dt=bf16 --flags=CH mb32ic1", "--dt=f16 --flags=CH mb32ic2", "--sdt=bf16 --ddt=bf16 2x3"
    )


def test_an_option_of_the_caller_that_no_kind_has_is_an_error():
    with pytest.raises(InputError, match="'dtype': unknown option"):
        read_workload(["ic1"], options={"dtype": "f16"})


def test_what_has_no_effect_gets_a_notice():
    workload = read_workload(
        ["--match=x --dt=f16 ic1 --reset 2x3"], options={"dt": "bf16"}, kinds=["bnorm"]
    )
    assert [notice.split()[0] for notice in workload.notices] == ["--match", "reorder", "--dt=bf16"]


def test_what_is_not_covered_is_skipped_counted_and_named():
    batch = (
        '--ddt=s4,s8 2x4n"*3"\n--reset --cross-engine=cpu2gpu 3x3n"*2"\n--deconv --x=y ic8ih4oc8kh1'
    )
    workload = read_workload([Upload(batch, "layers")])
    assert len(workload.entries) == 1
    assert {(each.text, each.place, each.count) for each in workload.skipped} == {
        ("reorder --ddt=s4 2x4", "layers:1", 3),
        ("reorder --cross-engine=cpu2gpu 3x3", "layers:2", 2),
        ("deconv ic8ih4oc8kh1", "layers:3", 1),
    }


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ("ic1\n\nic2zz3", "layers:3: 'zz': unknown key"),
        ("ic1\n--speed=9 ic2", "layers:2: '--speed=9': unknown option"),
        ("--dt=f33\nic2", "layers:2: 'f33': unknown data type"),
        ("--flags=CH\n2x3", "layers:2: '--flags=CH': unknown option; reorder takes"),
        ("ic1 hello", "layers:1: 'hello': not a descriptor"),
        ('ic1n"a*1000000000"', "layers:1: .* a count is a whole number"),
        ("# nothing\n", "no problem is given"),
        (b"\x1f\x8b\x08\x08\0\0\0", "not a text file"),
    ],
)
def test_an_error_has_its_file_line_and_cause(batch, message):
    with pytest.raises(InputError, match=message):
        read_workload([Upload(batch, "layers")])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(encoding):
    content = "--dt=f32,\\\r\nf16\r\n\r\n\tic1 # größe\r\nic2".encode(encoding)
    assert keys(io.BytesIO(content)) == keys("--dt=f32,f16 ic1 ic2")


@pytest.mark.parametrize(
    "prefix",
    [
        "2025-03-01T12:00:00.25Z ",
        "2025-03-01 12:00:00,123 - INFO - ",
        "[rank0]: ",
        "INFO:root:",
        "7:PASSED __REPRO: ",
    ],
)
@pytest.mark.parametrize("lines", [["--dt=f16", "", "ic1"], ['{"dt": "f16", "ic": 1}']])
def test_a_prefix_from_a_logger_is_dropped(prefix, lines):
    assert keys("\n".join(prefix + line for line in lines)) == keys_of("--dt=f16 ic1")


def test_an_included_file_shares_the_state_both_ways(tmp_path):
    (tmp_path / "shapes").write_text("ic1 --flags=G")
    (tmp_path / "main").write_text("--dt=f16 --batch=shapes ic2")
    assert keys(tmp_path / "main") == keys_of("--dt=f16 ic1", "--dt=f16 --flags=G ic2")


@pytest.mark.parametrize("wrap", [str, Upload, lambda text: {"problem": text}])
def test_an_upload_can_include_no_file(tmp_path, wrap):
    (tmp_path / "shapes").write_text("ic1")
    with pytest.raises(InputError, match="can include no file"):
        read_workload([wrap(f"--batch={tmp_path / 'shapes'}")])


def test_include_loops_and_include_trees_are_refused(tmp_path):
    (tmp_path / "a").write_text("--batch=b")
    (tmp_path / "b").write_text("--batch=a")
    with pytest.raises(InputError, match="includes itself"):
        read_workload([tmp_path / "a"])
    for level in range(30):
        (tmp_path / f"level{level}").write_text(f"--batch=level{level + 1} " * 2)
    (tmp_path / "level30").write_text("")
    with pytest.raises(InputError, match="includes stop at"):
        read_workload([tmp_path / "level0"])


def test_a_huge_expansion_is_refused_before_any_problem_is_built():
    lists = " ".join(f"--{name}={'bad,' * 99}bad" for name in ("dt", "tag", "dir"))
    with pytest.raises(InputError, match="expands to over 200,000"):
        read_workload([f"{lists} ic1"])


def test_every_real_file_reads(shared_data):
    files = [*shared_data.glob("benchdnn/*/*"), *shared_data.glob("verbose/*")]
    assert files
    for path in files:
        workload = read_workload([path])
        assert workload.entries or workload.skipped, path


@pytest.mark.parametrize("kind", ["bnorm", "conv", "reorder"])
def test_the_traces_of_frameworks_are_accepted_and_parse_back(shared_data, kind):
    path = shared_data / "benchdnn" / kind / "option_set_fwks_key_gpu"
    workload = read_workload([path])
    assert len(workload.skipped) <= 0.01 * len(path.read_text().splitlines())
    assert all(parse_problem(each.problem.text) == each.problem for each in workload.entries)


def test_the_options_of_a_text_serve_its_whole_line_and_no_other(tmp_path):
    (tmp_path / "shapes").write_text("ic5\nic6\n")
    (tmp_path / "main").write_text(
        "--flags=G ic1\nbnorm --dt=f16 ic2 \\\n ic3\nic4\nbnorm --dt=bf16 --batch=shapes"
    )
    assert keys(tmp_path / "main") == keys_of(
        *("--flags=G ic1", "--dt=f16 ic2", "--dt=f16 ic3", "--flags=G ic4"),
        *("--dt=bf16 ic5", "--dt=bf16 ic6"),
    )
    assert "none of the options before it" in read_workload(["--dt=f16 bnorm ic1"]).notices[0]


@pytest.mark.parametrize("text", ["ic1 --dt=f16", "bnorm ic1 --dt=f16\nbnorm ic2"])
def test_an_option_after_the_descriptor_of_a_text_is_an_error(text):
    with pytest.raises(InputError, match="'--dt=f16': an option goes before"):
        read_workload([text])


def test_an_option_that_ends_a_file_gets_a_notice():
    [notice] = read_workload([Upload("ic1 --dt=f16", "layers")]).notices
    assert notice.startswith("layers: --dt=f16 changed nothing")


def test_an_include_that_no_file_system_can_name_is_an_error():
    with pytest.raises(InputError, match="no such file"):
        read_workload([io.BytesIO(b"--batch=" + b"a" * 300)])


def test_joined_files_may_each_have_a_byte_order_mark():
    content = b"".join(text.encode("utf-8-sig") for text in ("ic1\n", "# more\nic2"))
    assert keys(io.BytesIO(content)) == keys_of("ic1", "ic2")


def test_a_strided_batch_norm_is_skipped():
    workload = read_workload(["--strides=16x1 ic8 --strides= ic9"])
    assert (len(workload.entries), workload.skipped[0].text) == (1, "bnorm --strides=16x1 ic8")


def test_counts_add_up_to_no_more_than_a_job_takes():
    workload = read_workload(['ic1n"*999999999" ic1'])
    assert (workload.entries[0].count, len(workload.notices)) == (999_999_999, 1)


def test_a_skipped_problem_is_named_without_control_characters():
    assert read_workload(["deconv ic3\x1b[2J"]).skipped[0].text == "deconv ic3[2J"
