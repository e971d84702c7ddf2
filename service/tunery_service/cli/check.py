"""`tunery check`."""

from __future__ import annotations

import platform
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from tunery.device import Device, LocalDevice
from tunery.errors import DeviceError, InputError
from tunery.formats import Workload
from tunery.primitives import kinds, parse_problem, primitive
from tunery.records import Status, config_text
from tunery_service.cli.options import Experimental, Impl, Json, SkipImpl
from tunery_service.cli.output import notice, print_json, print_table, printable
from tunery_service.cli.problems import takes_workload

if TYPE_CHECKING:
    from tunery.client.checkup import Checkup, Finding


@takes_workload
def check(
    workload: Workload | None = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this device of this machine.")
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, help="Configs of each implementation, for each problem.")
    ] = 2,
    seed: Annotated[int, typer.Option(help="Picks the configs after the first.")] = 0,
    timeout: Annotated[
        float | None,
        typer.Option(min=0.1, max=86400, metavar="SECONDS", help="When a candidate has hung."),
    ] = None,
    impl: Impl = None,
    skip_impl: SkipImpl = None,
    experimental: Experimental = False,
    as_json: Json = False,
) -> None:
    """Verify every implementation on this machine's devices, and exit with 1 on a wrong one.

    With no input, each kind of problem brings small examples of its own.
    """
    from tunery.client.checkup import Checkup
    from tunery.search.choices import Selection

    if workload:
        problems = [entry.problem for entry in workload.entries]
    else:
        problems = [parse_problem(text) for kind in kinds() for text in primitive(kind).examples]
    selection = Selection(tuple(impl or ()), tuple(skip_impl or ()), experimental)
    checkup = Checkup(selection, samples, seed, timeout)
    everything: list[Finding] = []
    for local in _devices(device):
        findings: list[Finding] = []
        for finding in checkup.run(local, problems):
            if not findings or finding.problem != findings[-1].problem:
                notice(f"checking {finding.problem} on {finding.device}")
            findings.append(finding)
            if as_json:
                print_json([{**asdict(finding), "status": finding.status or "not_run"}])
        if not as_json:
            _report(local.device, findings, checkup)
        everything += findings
    ran = [each for each in everything if each.status]
    if not ran:
        reasons = dict.fromkeys(each.reason or "" for each in everything)
        raise InputError(f"nothing could be checked: {'; '.join(reasons)}")
    defects = sum(each.is_defect for each in ran)
    passed = sum(each.status is Status.OK for each in ran)
    notice(f"{passed} of {len(ran)} candidates are right" + f"; {defects} FAILED" * bool(defects))
    if defects or not passed:
        raise typer.Exit(1)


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


def _report(device: Device, findings: Sequence[Finding], checkup: Checkup) -> None:
    from importlib.metadata import version

    libraries = "".join(f", {name} {release}" for name, release in device.libraries.items())
    print(f"Tunery {version('tunery')}, Python {platform.python_version()}, {platform.platform()}")
    print(f"{device.name}: {device.architecture}, {device.compute_units} compute units")
    print(_capabilities(device))
    print(f"driver {device.driver}, compiler {device.compiler}{libraries}\n")
    groups: dict[tuple[str, str], list[Finding]] = {}
    for each in findings:
        groups.setdefault((each.problem.split()[0], each.implementation), []).append(each)
    rows = ((*names, _summary(group)) for names, group in groups.items())
    print_table(("kind", "implementation", "outcome"), rows)
    for each in findings:
        if each.status not in (None, Status.OK):
            again = [
                *("tunery", "check", each.problem, "--device", device.name),
                *(
                    "--impl",
                    each.implementation,
                    *["--experimental"] * checkup.selection.experimental,
                ),
                *("--samples", str(checkup.samples), "--seed", str(checkup.seed)),
            ]
            candidate = f"{each.implementation} {config_text(each.config or {})}".rstrip()
            lines = f"{each.status}: {candidate}", each.problem, each.reason, shlex.join(again)
            print(printable("\n{}\n  problem  {}\n  cause    {}\n  again    {}".format(*lines)))
    print()


def _capabilities(device: Device) -> str:
    """What implementations are gated on, so that a wrong reading of the driver shows."""
    features = "fp16", "float_atomics", "matrix_instructions"
    facts = [
        *[f"{device.execution_units} execution units"] * bool(device.execution_units),
        f"sub-groups of {'/'.join(map(str, device.sub_group_sizes or [1]))}",
        f"work-groups of {device.max_threads}",
        f"{device.shared_bytes // 1024} KiB local memory",
        f"{device.memory_bytes / 2**30:.0f} GiB memory",
        *("no " * (not getattr(device, name)) + name.replace("_", " ") for name in features),
    ]
    return ", ".join(facts)


def _summary(findings: Sequence[Finding]) -> str:
    counts = Counter(each.status for each in findings if each.status)
    if not counts:
        return f"not run: {findings[0].reason}"
    return ", ".join(f"{count} {status}" for status, count in counts.items())
