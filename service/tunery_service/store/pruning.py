"""Removes what no result needs any more. Results and their history always stay."""

import json
from dataclasses import dataclass

from sqlalchemy import Connection, select

from tunery.errors import InputError
from tunery.primitives import parse_problem
from tunery.records import Trial
from tunery.search.choices import Choices
from tunery.search.lookup import STORED
from tunery_service.store.database import Database, Now, take_turn
from tunery_service.store.fleet import load_sightings
from tunery_service.store.queue import ACTIVE
from tunery_service.store.results import batches, read_result
from tunery_service.store.tables import history, job_tasks, jobs, results, tasks, trials
from tunery_service.store.trials import subject_of


@dataclass(frozen=True)
class Pruned:
    jobs: int
    trials: int


def prune(database: Database, older_than_s: float) -> Pruned:
    """Remove ended jobs, and the trials of plans that were superseded, from before an age."""
    with database.read() as connection:
        superseded = _superseded_trials(connection, older_than_s)
    with database.write() as connection:
        take_turn(connection)
        for ids in batches(superseded):
            connection.execute(trials.delete().where(trials.c.id.in_(ids)))
        is_active = (
            select(tasks.c.id)
            .join_from(tasks, job_tasks)
            .where(job_tasks.c.job_id == jobs.c.id, tasks.c.state.in_(ACTIVE))
            .exists()
        )
        old = connection.scalars(
            select(jobs.c.id).where(jobs.c.created_at <= Now() - older_than_s, ~is_active)
        ).all()
        for batch in batches(old):
            connection.execute(job_tasks.delete().where(job_tasks.c.job_id.in_(batch)))
            connection.execute(jobs.delete().where(jobs.c.id.in_(batch)))
        is_listed = select(job_tasks.c.task_id).where(job_tasks.c.task_id == tasks.c.id).exists()
        connection.execute(tasks.delete().where(~is_listed))
    return Pruned(len(old), len(superseded))


def _superseded_trials(connection: Connection, older_than_s: float) -> list[int]:
    """Only a result that was tuned again can have left any behind."""
    sightings = load_sightings(connection)
    replaced = select(history.c.answer, results.c.answer, results.c.device_id).join_from(
        history, results
    )
    seen, found = set(), []
    for earlier, standing, device_id in connection.execute(
        replaced.where(results.c.tuned_at <= Now() - older_than_s)
    ).all():
        try:
            result, subject = read_result(standing), subject_of(read_result(earlier))
        except InputError:  # its primitive is not installed just now
            continue
        if subject not in seen:
            seen.add(subject)
            choices = Choices(parse_problem(result.problem), sightings[device_id].device, STORED)
            is_standing = subject == subject_of(result)
            for number, text in connection.execute(
                select(trials.c.id, trials.c.trial).where(trials.c.subject == subject)
            ).all():
                trial = Trial.from_dict(json.loads(text))
                if not (is_standing and choices.renders(trial.candidate, trial.digest)):
                    found.append(number)
    return found
