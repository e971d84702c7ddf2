"""Gives a search all that the store knows: its own trials, old leaders, and similar problems."""

from sqlalchemy import Connection, select

from tunery.device import Device
from tunery.primitives import parse_problem
from tunery.primitives.problem import Problem
from tunery.records import Result
from tunery.search.nearest import family_of, neighbours
from tunery.search.request import GUIDES, Request
from tunery_service.dispatch.budgets import budget_s
from tunery_service.store.queue import Lease
from tunery_service.store.results import read_result, results_of
from tunery_service.store.tables import results
from tunery_service.store.trials import load_trials, subject, subject_of

_OLD_LEADERS = 3
_MOST_POINTS = 2000


def request_for(connection: Connection, held: Lease, device: Device) -> Request:
    problem, terms = parse_problem(held.problem), held.terms
    own = subject(problem.key, device)
    # A crash may have had another cause than its candidate, so --force gives it another chance.
    known = load_trials(connection, own, pardon_before=held.task_id if terms.force else None)
    same_problem = results_of(connection, problem.key)
    earlier = [each for each in same_problem if each.device == device.name][:1]
    elsewhere = [each for each in same_problem if subject_of(each) != own][:1]
    similar = _similar(connection, problem, device)
    guides = list(dict.fromkeys([*earlier, *elsewhere, *similar]))[:GUIDES]
    trials = {each: load_trials(connection, subject_of(each)) for each in guides}

    first = [each.candidate for each in earlier]
    for result in earlier:
        timed = sorted(
            (each for each in trials[result] if each.time_us), key=lambda each: each.time_us or 0
        )
        first += (each.candidate for each in timed[:_OLD_LEADERS])
    request = Request(
        held.problem,
        budget_s(connection, held, device),
        first=terms.first,
        known=tuple(known),
        selection=terms.selection,
        is_pooled=bool(held.pool),
    )
    return request.guided_by(similar, trials.items(), first)


def _similar(connection: Connection, problem: Problem, device: Device) -> list[Result]:
    """Results on this device for problems that differ only in their sizes, nearest first."""
    family = family_of(problem)
    related = results.c.device == device.name, results.c.family == family
    points = select(results.c.point).where(*related).distinct().limit(_MOST_POINTS)
    found = neighbours(
        problem, [family], lambda _: b"".join(connection.scalars(points)), GUIDES + 1
    )
    others = select(results.c.answer).where(*related, results.c.key != problem.key).limit(1)
    answers = (connection.scalar(others.where(results.c.point == each.point)) for each in found)
    return [read_result(answer) for answer in answers if answer]
