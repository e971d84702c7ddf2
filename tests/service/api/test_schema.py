"""Schemathesis, against a store that has something in it."""

import os
import subprocess
import sys

from tests.service.harness import layer, serving

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(postgres, tmp_path):
    with serving(postgres.new_database()) as served:
        served.tune(layer(), layer(72))
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{served.url}/openapi.json"]
        command += [
            "--checks",
            ",".join(CHECKS),
            "--seed",
            "0",
            "--no-color",
            "--generation-database",
            "none",
        ]
        command += ["--max-examples", os.environ.get("TUNERY_TEST_EXAMPLES", "10")]
        command += ["--phases", "examples,coverage,fuzzing"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
