"""Runs the tuning loop on one problem."""

from tunery.search.tuning import Tuner


def tune(request, backend, compiler):
    """Each trial as it ends, then the leaders' confirmed trials, and the result."""
    tuner = Tuner(backend, compiler)
    tuner.add(0, request)
    while tuner.requests:
        for update in tuner.step():
            if isinstance(update.event, Exception):
                raise update.event
            yield update.event
