"""benchdnn batch files, and Tunery's problem texts, which are a line of one."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from tunery.errors import InputError
from tunery.formats.text import decoded, opened, place_in, whole_text
from tunery.formats.workload import Finding, Mention, Notice, Skipped, located
from tunery.primitives import MAX_PROBLEM_TEXT, is_option, kind_of, kinds
from tunery.primitives.syntax import split_name

MAX_INCLUDES = 2_000
MAX_INCLUDE_DEPTH = 32

# These steer benchdnn itself, or the library's choice among its own kernels.
_IGNORED = frozenset(
    (
        *("allow-enum-tags-only", "attr-same-pd-check", "attr-scratchpad", "canonical"),
        *("check-alg", "check-ref-impl", "cold-cache", "cpu-isa-hints", "ctx-exe", "ctx-init"),
        *("debug-check-ws", "engine", "execution-mode", "fast-ref", "fast-ref-gpu"),
        *("fix-times-per-prb", "global-impl", "global-skip-impl", "impl", "max-ms-per-prb"),
        *("mem-check", "memory-kind", "mode", "mode-modifier", "num-streams", "perf-template"),
        *("repeats-per-prb", "skip-impl", "start", "stream-kind", "summary", "verbose"),
    )
)
# Options that change the result in ways that no kind covers, each with its harmless value.
_NOT_COVERED = {"attr-dropout": "", "attr-rounding-mode": "", "cross-engine": "none"}
_TRANSLATED = ("cfg", "attr-oscale", "attr-acc-mode", "attr-fpmath")
_OTHER_DRIVERS = frozenset(
    (
        *("binary", "brgemm", "concat", "deconv", "eltwise", "gnorm", "graph", "ip", "lnorm"),
        *("lrn", "matmul", "pool", "prelu", "reduction", "resampling", "rnn", "sdpa", "shuffle"),
        *("softmax", "sum", "zeropad"),
    )
)
_PROGRAM = re.compile(r"(.*[/\\])?benchdnn(\.exe)?")
_VERBOSITY = re.compile(r"-v[0-9]+")
_TYPE = re.compile(r"bf16|f16|f32|f64|s32|s8|u8")
_LINE_END = "\n"
_OPTION_ORDER = "an option goes before the descriptor that it is for"


def read_batch(content: str, name: str, folder: Path | None = None) -> Iterator[Finding]:
    """With no `folder` to look in, `--batch` is refused."""
    reader = _Reader(folder)
    yield from reader.read(content, name, including=())
    if not reader.has_problem:
        raise InputError(
            "no problem is given, such as mb32ic64ih56", None if name else content, name
        )
    if reader.unused_option and not name:
        raise InputError(_OPTION_ORDER, reader.unused_option)
    if reader.unused_option:
        yield Notice(f"{name}: {reader.unused_option} changed nothing: {_OPTION_ORDER}")


def translate(kind: str, options: Mapping[str, str], descriptor: str, place: str) -> list[Finding]:
    """A mention of a problem in today's options, or the reason why it is skipped."""
    options = dict(options)
    findings: list[Finding] = []
    for name, harmless in _NOT_COVERED.items():
        values = options.pop(name, "").split(",")
        for value in sorted(set(values) - {"", harmless}):
            text = f"{kind} --{name}={value} {descriptor}"
            findings.append(Skipped(text, f"Tunery doesn't cover --{name}", place))
        if not {"", harmless} & set(values):
            return findings
    if kind == "bnorm" and (strides := options.pop("strides", "")):
        text = f"{kind} --strides={strides} {descriptor}"
        return [*findings, Skipped(text, "batch norm takes only dense tensors", place)]
    if configs := options.pop("cfg", ""):
        options["dt"] = ",".join(_types_of(config) for config in configs.split(","))
    if output_scales := options.pop("attr-oscale", ""):
        argument = "wei" if kind == "conv" else "src"
        scales = (_input_scale(argument, each) for each in output_scales.split(","))
        options["attr-scales"] = ",".join(scales)
        findings.append(
            Notice(f"oneDNN 2's output scale of a {kind} is read as its {argument} scale")
        )
    return [*findings, Mention(kind, options, descriptor, place)]


@dataclass
class _Text:
    """A problem's text among other lines: from its kind to the end of its descriptor's line."""

    outer_options: dict[str, str]
    outer_driver: str
    include_depth: int
    has_problem: bool = False


class _Reader:
    """The state that a file shares with the files that it includes."""

    def __init__(self, folder: Path | None) -> None:
        self.has_problem = False
        self.unused_option = ""  # the last one, if no descriptor has followed it
        self._folders = [] if folder is None else [folder, Path()]
        self._includes = 0
        self._options: dict[str, str] = {}
        self._driver = ""
        self._text: _Text | None = None

    def read(self, content: str, name: str, including: tuple[Path, ...]) -> Iterator[Finding]:
        for token, line in _tokens(content):
            place = place_in(name, line)
            with located(place):
                if token == _LINE_END:
                    if self._text and self._text.include_depth == len(including):
                        self._end_text()
                elif token.startswith("--batch="):
                    yield from self._include(token, including)
                elif token.startswith("--"):
                    yield from self._option(token)
                elif token in _OTHER_DRIVERS or _is_kind(token):
                    yield from self._begin_text(token, len(including))
                elif _PROGRAM.fullmatch(token):
                    self._options, self._driver, self._text = {}, "", None
                elif not _VERBOSITY.fullmatch(token):
                    yield from self._problem(token, place)

    def _begin_text(self, kind: str, include_depth: int) -> Iterator[Finding]:
        self._end_text()
        if self._options:
            yield Notice("a text that starts with its kind takes none of the options before it")
        self._text = _Text(self._options, self._driver, include_depth)
        self._options, self._driver = {}, kind

    def _end_text(self) -> None:
        if self._text and self._text.has_problem:
            if self.unused_option:
                raise InputError(_OPTION_ORDER, self.unused_option)
            self._options, self._driver = self._text.outer_options, self._text.outer_driver
            self._text = None

    def _option(self, token: str) -> Iterator[Finding]:
        name, equals, value = token[2:].partition("=")
        if len(token) > MAX_PROBLEM_TEXT:
            raise InputError(f"an option stops at {MAX_PROBLEM_TEXT} characters", token)
        if token == "--reset":
            self._options, self.unused_option = {}, ""
        elif not equals and (name in _OTHER_DRIVERS or _is_kind(name)):
            if self._driver not in ("", name):
                self._options = {}
            self._driver, self._text = name, None
        elif not equals:
            raise InputError("an option is written --name=value", token)
        elif name == "match":
            yield Notice("--match is ignored: every problem of the file is read")
        elif name not in _IGNORED and self._driver not in _OTHER_DRIVERS:
            if name not in (*_TRANSLATED, *_NOT_COVERED) and not is_option(name):
                raise InputError("unknown option", token)
            # A shell would have removed the quotes from a command line that is pasted here.
            self._options[name] = value.strip("'\"")
            self.unused_option = token

    def _problem(self, token: str, place: str) -> Iterator[Finding]:
        self.has_problem, self.unused_option = True, ""
        descriptor, names, count = _split_names(token)
        if len(descriptor) > MAX_PROBLEM_TEXT:
            raise InputError(f"a descriptor stops at {MAX_PROBLEM_TEXT} characters", token)
        if self._driver in _OTHER_DRIVERS:
            reason = f"Tunery has no {self._driver} primitive"
            yield Skipped(f"{self._driver} {descriptor}", reason, place, count)
        else:
            kind = self._driver or _kind_of(descriptor, token)
            for found in translate(kind, self._options, descriptor, place):
                if isinstance(found, Mention):
                    found = replace(found, names=names)
                yield found if isinstance(found, Notice) else replace(found, count=count)
        if self._text:
            self._text.has_problem = True

    def _include(self, token: str, including: tuple[Path, ...]) -> Iterator[Finding]:
        if not self._folders:
            raise InputError("an upload can include no file; paste that file's lines in", token)
        candidates = (folder / token.removeprefix("--batch=") for folder in self._folders)
        # Path.is_file raises where a name is too long or a folder is closed to the user.
        path = next(filter(os.path.isfile, candidates), None)
        if path is None:
            raise InputError("no such file beside this one or in the working folder", token)
        if path.resolve() in including:
            raise InputError("the file includes itself, directly or through others", token)
        self._includes += 1
        if self._includes > MAX_INCLUDES or len(including) >= MAX_INCLUDE_DEPTH:
            cause = f"includes stop at {MAX_INCLUDES:,} in all, and {MAX_INCLUDE_DEPTH} deep"
            raise InputError(cause, token)
        with opened(path) as stream:
            content = whole_text(decoded(stream), str(path))
        self._folders.insert(0, path.parent)
        yield from self.read(content, str(path), (*including, path.resolve()))
        self._folders.append(self._folders.pop(0))


def _tokens(content: str) -> Iterator[tuple[str, int]]:
    """Each token, with comments dropped and continuations glued, and the line where it starts.
    The end of a line that is not continued is a token too."""
    held: list[str] = []
    is_glued, start, word = False, 0, ""
    for number, line in enumerate(content.split("\n"), start=1):
        for word in takewhile(lambda word: not word.startswith("#"), line.split()):
            # A lone backslash continues a list. After anything else it is a shell's.
            if word == "\\":
                is_glued = is_glued or (bool(held) and held[-1][-1:] in ",+:=")
                continue
            if held and (not is_glued or word.startswith("--")):
                yield "".join(held), start
                held = []
            start = start if held else number
            held.append(word.removesuffix("\\"))
            is_glued = word.endswith("\\")
        if held and not word.endswith("\\"):
            yield from (("".join(held), start), (_LINE_END, number))
            held = []
    if held:
        yield from (("".join(held), start), (_LINE_END, start))


def _split_names(token: str) -> tuple[str, tuple[str, ...], int]:
    """Traces join the names of equal layers, each with its count: `n"a*3&b*2"`."""
    descriptor = split_name(token)[0]
    parts = [split_name("n" + part) for part in token.partition("n")[2].split("&")]
    names = tuple(name for _, name, _ in parts if name)
    return descriptor, names, sum(count for _, _, count in parts)


def _kind_of(descriptor: str, token: str) -> str:
    try:
        return kind_of(descriptor)
    except InputError as error:
        raise InputError(error.cause, token) from None


def _is_kind(word: str) -> bool:
    return word.isidentifier() and word in kinds()


def _types_of(config: str) -> str:
    types = _TYPE.findall(config)
    if "".join(types) != config:
        raise InputError("one type or three were expected, such as u8s8u8", f"--cfg={config}")
    return ":".join(types)


def _input_scale(argument: str, output_scale: str) -> str:
    policy, _, value = output_scale.partition(":")
    if policy in ("", "none"):
        return ""
    if policy in ("common", "0"):
        return f"{argument}:common:{value.removesuffix('*') or '*'}"
    return f"{argument}:{'per_oc' if argument == 'wei' else policy}"
