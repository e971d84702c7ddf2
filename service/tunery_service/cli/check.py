"""`tunery check`."""

from __future__ import annotations

import logging
import platform
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tunery.device import Device, LocalDevice
from tunery.errors import DeviceError, InputError
from tunery.formats import Workload
from tunery.primitives import kinds, primitive
from tunery.records import Status, config_text
from tunery_service.cli import options
from tunery_service.cli.output import notice, print_json, print_table, printable
from tunery_service.cli.problems import takes_workload

if TYPE_CHECKING:
    from tunery.client.checkup import Checkup, Finding
    from tunery.search.choices import Selection

_MOST_CAUSE_LINES = 30
_INDENT = " " * 11


def _examples() -> list[str]:
    return [text for kind in kinds() for text in primitive(kind).examples]


@click.command(short_help="Verify every implementation on this machine.")
@takes_workload(default=_examples)
@click.option("--device", metavar="NAME", help="Only this device of this machine.")
@click.option(
    "--samples",
    type=click.IntRange(1),
    default=2,
    metavar="N",
    help="Configs of each implementation, for each problem: 2 unless given.",
)
@click.option("--seed", default=0, metavar="N", help="Picks the configs after the first.")
@options.seconds("--timeout", "When a candidate has hung.", least=0.1)
@options.takes_selection
@options.as_json
def check(
    workload: Workload,
    device: str | None,
    samples: int,
    seed: int,
    timeout: float | None,
    selection: Selection,
    as_json: bool,
) -> None:
    """Verify every implementation on this machine's devices, and exit with 1 on a wrong one.

    With no input, each kind of problem brings small examples of its own.
    """
    from tunery.client.checkup import Checkup

    selection.require_known()
    problems = [entry.problem for entry in workload.entries]
    checkup = Checkup(selection, samples, seed, timeout)
    with nullcontext() if as_json else _warnings_in_report():
        devices = _devices(device)
    if not as_json:
        print(_versions())
        if not (device or devices[0].device.is_gpu):
            print("No GPU was found, so this checks the processor. Is the GPU's driver installed?")
    everything: list[Finding] = []
    for local in devices:
        findings: list[Finding] = []
        try:
            for finding in checkup.run(local, problems):
                if not findings or finding.problem != findings[-1].problem:
                    notice(f"checking {finding.problem} on {finding.device}")
                findings.append(finding)
                if as_json:
                    print_json([{**asdict(finding), "status": finding.status or "not_run"}])
        except KeyboardInterrupt:
            if not as_json:
                _report(local.device, findings, checkup)
                print("\nInterrupted: the report is incomplete.")
            raise
        if not as_json:
            _report(local.device, findings, checkup)
        everything += findings
    if not any(each.status for each in everything):
        raise InputError(f"nothing could be checked: {_reasons(everything)}")
    (notice if as_json else print)(f"\n{_verdict(everything)}")
    passed = any(each.status is Status.OK for each in everything)
    if not passed or any(each.is_defect for each in everything):
        raise SystemExit(1)


def _devices(name: str | None) -> list[LocalDevice]:
    """One of each model and back end. A processor counts only where there is no GPU."""
    from tunery.backends import NO_DEVICE, find_local, local_devices

    if name:
        return [find_local(name)]
    found = local_devices()
    if not found:
        raise DeviceError(NO_DEVICE)
    gpus = {each.device.name: each for each in reversed(found) if each.device.is_gpu}
    return list(reversed(gpus.values())) or found[:1]


@contextmanager
def _warnings_in_report() -> Iterator[None]:
    """Discovery logs why a library that is installed can't be used."""
    logger, handler = logging.getLogger("tunery"), logging.StreamHandler(sys.stdout)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def _versions() -> str:
    from tunery_workers.version import release

    # Discovery has imported those that work here.
    loaded = filter(None, map(sys.modules.get, ("cupy", "pyopencl", "numpy")))
    packages = "".join(f", {each.__name__} {each.__version__}" for each in loaded)
    python = f"Python {platform.python_version()}{packages}"
    return f"Tunery {release()}, {python}\n{platform.platform()}"


def _report(device: Device, findings: Sequence[Finding], checkup: Checkup) -> None:
    libraries = "".join(f", {name} {version}" for name, version in device.libraries.items())
    print(f"\n{device.name}: {device.architecture}, {device.compute_units} compute units")
    print(_capabilities(device))
    print(f"driver {device.driver}, compiler {device.compiler}{libraries}\n")
    groups: dict[tuple[str, str], list[Finding]] = {}
    for each in findings:
        groups.setdefault((each.problem.split()[0], each.implementation), []).append(each)
    rows = ((*names, _summary(group)) for names, group in groups.items())
    print_table(("kind", "implementation", "outcome"), rows)
    print(printable("".join(_failures(findings, checkup))), end="")


def _failures(findings: Sequence[Finding], checkup: Checkup) -> Iterator[str]:
    """Defects come first. A long cause is given once, since one fault often fails many."""
    failed = [each for each in findings if each.status not in (None, Status.OK)]
    first_with: dict[str, int] = {}
    for number, each in enumerate(sorted(failed, key=lambda each: not each.is_defect), 1):
        cause = _shortened(each.reason or "")
        if "\n" in cause and first_with.setdefault(cause, number) != number:
            cause = f"as in failure {first_with[cause]}"
        candidate = f"{each.implementation} {config_text(each.config or {})}".rstrip()
        yield f"\nfailure {number}, {each.status}: {candidate}\n"
        yield f"  problem  {each.problem}\n"
        yield f"  cause    {textwrap.indent(cause, _INDENT).lstrip()}\n"
        yield f"  again    {_command(each, checkup)}\n"


def _shortened(cause: str) -> str:
    """A compiler's log starts with what matters, and a traceback ends with it."""
    lines, half = list(filter(str.strip, cause.splitlines())), _MOST_CAUSE_LINES // 2
    if len(lines) > _MOST_CAUSE_LINES + 1:
        lines[half:-half] = [f"[{len(lines) - 2 * half} more lines, which --json prints]"]
    return "\n".join(lines)


def _command(finding: Finding, checkup: Checkup) -> str:
    words = ["tunery", "check", finding.problem, "--device", finding.device]
    words += ["--impl", finding.implementation]
    words += ["--samples", str(checkup.samples), "--seed", str(checkup.seed)]
    if checkup.limit_s:
        words += ["--timeout", f"{checkup.limit_s:g}"]
    if checkup.selection.experimental:
        words.append("--experimental")
    return shlex.join(words)


def _capabilities(device: Device) -> str:
    """What implementations are gated on, so that a wrong reading of the driver shows."""
    features = "fp16", "float_atomics", "matrix_instructions"
    facts = [
        *[f"{device.execution_units} execution units"] * bool(device.execution_units),
        f"sub-groups of {'/'.join(map(str, device.sub_group_sizes or [1]))}",
        f"work-groups of {device.max_threads}",
        f"{device.shared_bytes // 1024} KiB local memory",
        f"{device.memory_bytes / 2**30:.0f} GiB memory",
        f"{device.cache_bytes / 2**20:.0f} MiB cache",
        *("no " * (not getattr(device, name)) + name.replace("_", " ") for name in features),
    ]
    return ", ".join(facts)


def _summary(findings: Sequence[Finding]) -> str:
    counts = Counter(each.status for each in findings if each.status)
    if not counts:
        return f"not run: {_reasons(findings)}"
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _reasons(findings: Sequence[Finding]) -> str:
    return "; ".join(dict.fromkeys(each.reason or "" for each in findings))


def _verdict(findings: Sequence[Finding]) -> str:
    counts = Counter(each.status for each in findings if each.status)
    parts = [f"{counts[Status.OK]} of {counts.total()} candidates are right"]
    if defects := sum(each.is_defect for each in findings):
        parts.append(f"{defects} FAILED")
    if refused := counts[Status.LAUNCH_ERROR]:
        parts.append(f"{refused} could not be launched, which only keeps them from winning")
    return "; ".join(parts) + "."
