"""Turns a workload into a job's tasks: on which devices, and what is tuned already."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil

from sqlalchemy import Connection

from tunery.backends import default_devices
from tunery.client.jobs import JobRequest
from tunery.device import Device, meant_by
from tunery.errors import DeviceError, InputError
from tunery.fingerprint import fingerprint
from tunery.formats import Entry, Workload
from tunery.formats.table import TableEntry, read_table
from tunery.records import config_text
from tunery.search.choices import Choices, Selection
from tunery.search.lookup import STORED, is_current
from tunery.search.request import DEFAULT_BUDGET_S
from tunery_service import limits
from tunery_service.dispatch.budgets import typical_setup_s, weight
from tunery_service.store.fleet import load_sightings
from tunery_service.store.jobs import Item, NewJob
from tunery_service.store.queue import Terms
from tunery_service.store.results import Record, find_records
from tunery_service.store.trials import load_trials, subject


@dataclass(frozen=True)
class Reach:
    """The devices that a job may name."""

    online: Sequence[Device]  # once for each worker
    offline: Sequence[Device]  # jobs for these wait until a node brings one back
    why_none: str
    start_s: float = 0.0  # before the first task can begin


def choose_devices(names: Sequence[str], reach: Reach) -> list[Device]:
    """The devices of a job: one for each model and driver."""
    if not (reach.online or reach.offline):
        raise DeviceError(reach.why_none)
    chosen: dict[tuple[str, str], Device] = {}
    for name in names or [""]:
        matching = meant_by(name, reach.online) or meant_by(name, reach.offline)
        if not matching:
            known = ", ".join(sorted({each.name for each in (*reach.online, *reach.offline)}))
            raise InputError(f"no node has such a device; there are {known}", name)
        preferred = {each.name for each in default_devices(matching)}
        chosen |= {(each.name, each.driver): each for each in matching if each.name in preferred}
    return list(chosen.values())


def plan_job(
    connection: Connection, request: JobRequest, workload: Workload, reach: Reach
) -> NewJob:
    """`workload` is what was read from the request's problems."""
    entries = workload.entries
    if not entries:
        cause = "".join(f"; {each.text}: {each.reason}" for each in workload.skipped[:3])
        raise InputError(f"the job has no problem that Tunery covers{cause}")
    if len(entries) > limits.PROBLEMS_A_JOB:
        cause = f"a job takes {limits.PROBLEMS_A_JOB:,} distinct problems, not {len(entries):,}"
        raise InputError(cause)
    devices = choose_devices(request.devices, reach)
    for entry in entries:
        if len(entry.problem.key) > limits.KEY_CHARACTERS:
            cause = f"a problem to be tuned stops at {limits.KEY_CHARACTERS} characters"
            raise InputError(cause, entry.problem.text)
        for device in devices:
            entry.problem.require_fit(device, limits.TENSOR_COPIES + entry.problem.is_deterministic)

    notices = [
        *workload.notices,
        *(f"skipped {each.text}: {each.reason}" for each in workload.skipped[:20]),
    ]
    table: dict[str, list[TableEntry]] = {}
    if request.table is not None:
        for line in read_table(request.table, "table"):
            table.setdefault(line.problem.table_key, []).append(line)
        notices += _table_notices(table, entries, devices, _selection(request))
    items: list[Item] = []
    busy_s: defaultdict[str, float] = defaultdict(float)  # a model's back ends take turns
    for device in devices:
        own = list(_items(connection, request, entries, device, table))
        workers = sum(each.name == device.name for each in reach.online)
        tasks = sum(not each.stored for each in own)
        busy_s[device.model] += _expected_s(request, device, tasks, workers)
        items += (
            own if request.total_budget_s is None else (replace(e, weight=weight(e)) for e in own)
        )
    expected_s = max(busy_s.values())
    return NewJob(items, request.priority, expected_s and reach.start_s + expected_s, notices)


def _items(
    connection: Connection,
    request: JobRequest,
    entries: Sequence[Entry],
    device: Device,
    table: dict[str, list[TableEntry]],
) -> Iterable[Item]:
    selection = _selection(request)
    terms = Terms(request.budget_s, request.total_budget_s, (), selection, request.force)
    keys = [entry.problem.key for entry in entries]
    records = find_records(connection, keys, device.name, device.driver)
    same = [n for n, each in load_sightings(connection).items() if each.device == device]
    for entry in entries:
        item = Item(entry, device, terms)
        if lines := table.get(entry.problem.table_key):
            first = Choices(entry.problem, device, selection).from_table(lines)
            item = replace(item, terms=replace(terms, first=tuple(first)))
        if selection.only or selection.skip:
            Choices(entry.problem, device, selection).require_any()
        record = records.get(entry.problem.key)
        is_answered = record and _answers(connection, record, item, record.device_id in same)
        yield replace(item, stored=record) if is_answered else item


def _answers(connection: Connection, record: Record, item: Item, is_same_device: bool) -> bool:
    """Whether a stored result leaves nothing for an item to do."""
    terms, problem = item.terms, item.entry.problem
    if terms.force or terms.selection != Selection() or record.searched_s is None:
        return False
    if terms.budget_s is not None and terms.budget_s > record.searched_s:
        return False
    if is_same_device and record.code == fingerprint() and not terms.first:
        return True
    choices = Choices(problem, item.device, STORED)
    tried = (
        {each.digest for each in load_trials(connection, subject(problem.key, item.device))}
        if terms.first
        else ()
    )
    return is_current(record.result, choices) and all(
        choices.plan(each).digest in tried for each in terms.first
    )


def _expected_s(request: JobRequest, device: Device, tasks: int, workers: int) -> float:
    least_s = typical_setup_s(device)
    each_s = least_s + (DEFAULT_BUDGET_S if request.budget_s is None else request.budget_s)
    if request.total_budget_s is not None and tasks:
        share_s = max(request.total_budget_s / tasks, least_s)
        each_s = share_s if request.budget_s is None else min(each_s, share_s)
    return each_s * ceil(tasks / max(workers, 1))


def _selection(request: JobRequest) -> Selection:
    return Selection(tuple(request.impl), tuple(request.skip_impl), request.experimental)


def _table_notices(
    table: dict[str, list[TableEntry]],
    entries: Sequence[Entry],
    devices: Sequence[Device],
    selection: Selection,
) -> Iterable[str]:
    served = [entry.problem for entry in entries if entry.problem.table_key in table]
    matched = [
        (problem, line)
        for key, problem in {each.table_key: each for each in served}.items()
        for line in table[key]
    ]
    yield (
        f"{len(matched):,} of the table's {sum(map(len, table.values())):,} entries matched, "
        f"on {len(served):,} of {len(entries):,} problems"
    )
    for device in devices:
        unusable = [
            line
            for problem, line in matched
            if not Choices(problem, device, selection).from_table([line])
        ]
        if unusable:
            yield (
                f"{len(unusable):,} of those gave no candidate on {device.name}: nothing that "
                f"serves the problem there takes {config_text(unusable[0].config)}"
            )
