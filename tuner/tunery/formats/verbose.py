"""The lines that `ONEDNN_VERBOSE` prints, from oneDNN 1.0 on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tunery.errors import InputError, UnsupportedProblem
from tunery.formats.benchdnn import translate
from tunery.formats.workload import Finding, Notice, Skipped

MARKER = "_verbose,"
HAS_MARKER = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,")
# What stands before the engine on a line for a user's call. Other lines are diagnostics.
CALL = re.compile(
    r"_verbose,(?:v[0-9]+,)?(?:[0-9.,]+,)?(?:primitive,)?"
    r"(exec|create(?::(?:cache_\w+|\w+_cache_hit|from_cache_blob))?),"
)

_ENGINE = re.compile(r"[cg]pu(2[cg]pu|:[0-9]+)?")
_DESCRIPTOR = re.compile(r"[a-z]*[0-9]\w*")
_KINDS = {"convolution": "conv", "batch_normalization": "bnorm", "reorder": "reorder"}
_DIRECTIONS = {
    "forward_training": "FWD_D",
    "forward_inference": "FWD_I",
    "forward_scoring": "FWD_I",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}
_MEMORY = re.compile(
    r"(?P<name>\w+?)[_:](?P<dtype>f[48]_e\dm\d|e8m0|[a-z]+[0-9]*):(?P<marks>[apo0]*):(?P<kind>\w+)"
    r"(?::(?P<tag>\w*)(?::(?P<strides>[-0-9x*]*))?(?::(?:f(?P<flags>[0-9a-f]+).*)?)?)?"
)
_OLD_ATTRIBUTE = re.compile(r"(\w+):('[^']*'|[^;]*);?")
_OLD_FLAG_BITS = {1: "G", 2: "CH", 4: "R"}


@dataclass(frozen=True)
class _Memory:
    dtype: str
    tag: str  # `any` if the caller left it open; empty where there are strides
    strides: str
    has_offset: bool


def parse_call(record: str, place: str) -> list[Finding]:
    """`record` runs from the engine to the problem's descriptor."""
    if MARKER in record:
        raise InputError("two of oneDNN's lines run into each other here", record)
    fields = record.split(",")
    if len(fields) > 5 and not _ENGINE.fullmatch(fields[0]):
        text = f"{fields[0]} {fields[-1]}"
        return [Skipped(text, "logs from before oneDNN 1.0 don't give data types", place)]
    fields = _without_decimal_commas(record).split(",")
    if len(fields) == 7 and _DESCRIPTOR.fullmatch(fields[-1]):
        fields.insert(5, "")  # oneDNN 1.0 has no field for attributes
    if len(fields) < 8:
        raise InputError("the line is cut short: oneDNN prints ten fields from `exec` on", record)
    engine, primitive, _, direction, memories, attributes, auxiliary, descriptor = fields[:8]
    kind = _KINDS.get(primitive)
    if kind is None:
        return [Skipped(f"{primitive} {descriptor}", f"Tunery has no {primitive} primitive", place)]
    try:
        if "2" in engine.partition(":")[0]:
            raise UnsupportedProblem("a copy between host and device runs no kernel")
        tensors = _memories(memories)
        extras = dict(word.partition(":")[::2] for word in auxiliary.split())
        read = {"conv": _convolution, "bnorm": _batch_norm, "reorder": _reorder}[kind]
        options = {**read(tensors, direction, extras), **_attributes(attributes)}
    except UnsupportedProblem as error:
        return [Skipped(f"{kind} {memories} {descriptor}", error.cause, place)]
    findings = translate(kind, options, descriptor + "eps*" * (kind == "bnorm"), place)
    if any(tensor.has_offset for tensor in tensors.values()):
        findings.append(Notice("logs don't give a tensor's base offset; 0 is taken"))
    return findings


def _without_decimal_commas(record: str) -> str:
    """Some locales print `sum:0,5` and `alpha:0,1`. No field but the last two is a number."""
    return re.sub(r"(:-?[0-9]+),(?=[0-9]+(?:e[-+][0-9]+)?[:+ ;,'])", r"\1.", record)


def _convolution(
    tensors: Mapping[str, _Memory], direction: str, extras: Mapping[str, str]
) -> dict[str, str]:
    if "wei_fused" in tensors:
        raise UnsupportedProblem("a fused depthwise convolution is not covered")
    src, weights, dst = (_tensor(tensors, name) for name in ("src", "wei", "dst"))
    return {
        "dir": _direction(direction),
        "dt": f"{src.dtype}:{weights.dtype}:{dst.dtype}",
        "bia-dt": tensors["bia"].dtype if "bia" in tensors else "",
        "stag": src.tag,
        "wtag": weights.tag,
        "dtag": dst.tag,
        "strides": _strides(src, weights, dst),
        "alg": extras.get("alg", "").removeprefix("convolution_").replace("winograd", "wino"),
    }


def _batch_norm(
    tensors: Mapping[str, _Memory], direction: str, extras: Mapping[str, str]
) -> dict[str, str]:
    data = _tensor(tensors, "src" if "src" in tensors else "data")
    if data.strides:
        raise UnsupportedProblem("batch norm takes only dense tensors")
    for name in tensors.keys() & {"diff", "dst"}:
        if tensors[name].dtype != data.dtype or tensors[name].tag not in ("any", data.tag):
            raise UnsupportedProblem("batch norm's tensors must share one type and layout")
    flags = extras.get("flags", "")
    if flags.isascii() and flags.isdigit():
        flags = "".join(letters for bit, letters in _OLD_FLAG_BITS.items() if int(flags[:9]) & bit)
    flags = flags.replace("S", "CH")
    return {"dir": _direction(direction), "dt": data.dtype, "tag": data.tag, "flags": flags}


def _reorder(
    tensors: Mapping[str, _Memory], direction: str, extras: Mapping[str, str]
) -> dict[str, str]:
    src, dst = _tensor(tensors, "src"), _tensor(tensors, "dst")
    return {
        "sdt": src.dtype,
        "ddt": dst.dtype,
        "stag": src.tag,
        "dtag": dst.tag,
        "strides": _strides(src, dst),
        "runtime-dim-mask": extras.get("runtime-dim-mask", ""),
    }


def _memories(field: str) -> dict[str, _Memory]:
    tensors = {}
    for word in field.split():
        found = _MEMORY.fullmatch(word)
        if not found:
            raise InputError("not a memory descriptor, such as src:f32::blocked:abcd::f0", word)
        if found["dtype"] == "undef":
            continue
        name = found["name"].removeprefix("diff_")
        if "a" in found["marks"] or found["kind"] == "any":
            tensors[name] = _Memory(found["dtype"], "any", "", has_offset=False)
            continue
        if found["kind"] != "blocked" or "o" in found["marks"]:
            raise UnsupportedProblem(f"{name} is in one of oneDNN's private layouts")
        if int(found["flags"] or "0", 16):
            raise UnsupportedProblem("int8 weight compensation is not covered")
        tag, strides = found["tag"] or "", found["strides"] or ""
        if "*" in strides or (strides and not tag.islower()):
            raise UnsupportedProblem(f"{name} has run-time strides, or blocks with gaps")
        tensors[name] = _Memory(found["dtype"], tag * (not strides), strides, "0" in found["marks"])
    return tensors


def _tensor(tensors: Mapping[str, _Memory], name: str) -> _Memory:
    if name not in tensors:
        raise InputError("the line has no memory descriptor for it", name)
    return tensors[name]


def _direction(propagation: str) -> str:
    if propagation not in _DIRECTIONS:
        raise InputError(f"unknown propagation kind; use {', '.join(_DIRECTIONS)}", propagation)
    return _DIRECTIONS[propagation]


def _strides(*tensors: _Memory) -> str:
    parts = [tensor.strides for tensor in tensors]
    return ":".join(parts) if any(parts) else ""


def _attributes(field: str) -> dict[str, str]:
    if field.strip().startswith("attr-"):
        pairs = [word.removeprefix("attr-").partition(":")[::2] for word in field.split()]
    else:
        pairs = [_modern(*pair) for pair in _OLD_ATTRIBUTE.findall(field)]
    options = {}
    for name, value in pairs:
        if name in ("scales", "zero-points"):
            options[f"attr-{name}"] = "+".join(map(_quantization, value.split("+")))
        elif name in ("post-ops", "oscale", "fpmath", "deterministic", "rounding-mode"):
            options[f"attr-{name}"] = value
        elif name not in ("scratchpad", "scratchpad-mode", "acc-mode", "acc"):
            raise UnsupportedProblem(f"Tunery doesn't cover the attribute {name}")
    return options


def _modern(name: str, value: str) -> tuple[str, str]:
    """An attribute from oneDNN 2.2 or before, such as `post_ops:'sum;eltwise_relu;'`."""
    joint = ";" if name == "post_ops" else "[_;]"
    parts = re.split(joint, value.strip("'")) if value.startswith("'") else [value]
    return name.replace("_", "-"), "+".join(filter(None, parts))


def _quantization(entry: str) -> str:
    """`ARG:MASK[:DT]`, with `*` for a single value that the log doesn't give."""
    parts = [part for part in entry.split(":") if part != "host_scalar"]
    argument, mask, rest = parts[0], parts[1:2] or ["0"], parts[2:]
    value = [rest.pop(0)] if rest and not rest[0][:1].isalpha() else ["*"]
    return ":".join([argument, *mask, *value * (mask == ["0"]), *rest])
