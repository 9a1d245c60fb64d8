import os
import subprocess
import sys
import tempfile

import pytest

from benchmarks.loopback import isolated, why_not_isolated


@pytest.fixture
def run_isolated(pytestconfig):
    """Run Python in a namespace with only loopback. No test starts Ray in any other way."""
    pytest.importorskip("ray")
    if reason := why_not_isolated():
        pytest.skip(reason)

    def run(*arguments, under=()):
        # Not tmp_path, which is too long for Ray's sockets.
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {
                "PYTHONPATH": str(pytestconfig.rootpath),
                "RAY_TMPDIR": scratch,
                # Ray keeps its token there, which would pass from one test to the next.
                "HOME": scratch,
                # Notice a dead node in seconds.
                "RAY_health_check_initial_delay_ms": "0",
                "RAY_health_check_period_ms": "500",
            }
            command = isolated(*under, sys.executable, *arguments)
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run
