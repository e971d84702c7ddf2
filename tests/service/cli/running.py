"""Runs the `tunery` command in this process."""

import pytest

from tunery_service.cli import main


def outcome(capsys, *arguments):
    """The exit status, and what was printed."""
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code, capsys.readouterr()
