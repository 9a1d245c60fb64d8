"""What a private Ray instance must do, checked in one go since starting it takes seconds."""

import signal
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import ray

from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import pack, read_policy
from armkit.runners.rollouts.ray_workers import ray_workers
from armkit.runners.rollouts.rollout import RolloutJob, standalone_collector
from armkit.runners.rollouts.worker_pool import WorkerError, WorkerPool, WorkerSetup
from benchmarks.loopback import require_isolation
from tests.runners.toy import Faulty, ToyEnv, is_alive, wait_until


def check_nothing_calls_out():
    commands = b" ".join(path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline"))
    assert b"gcs_server" in commands
    assert b"dashboard/dashboard.py" not in commands
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]


def check_episodes(pool, saved, put):
    inline = standalone_collector(ToyEnv(), saved.metadata, "cpu")
    other = {
        name: tensor * 0.9 if tensor.is_floating_point() else tensor for name, tensor in saved.weights.items()
    }
    for scene, weights in enumerate([saved.weights, saved.weights, other, saved.weights]):
        job = RolloutJob(scene=scene, explore=True, practice=True)
        theirs, ours = (collector.submit(job, pack(weights)).result().episode for collector in (pool, inline))
        np.testing.assert_array_equal(theirs.actions, ours.actions)
        np.testing.assert_equal(theirs.observations, ours.observations)
        assert "front_depth" in theirs.observations[0] and "front_point_cloud" not in theirs.observations[0]
    assert put.call_count == 2


def check_failures(spawn, saved, folder):
    def refuse(config):
        raise ArmkitError("No such task.")

    setup = WorkerSetup(metadata=saved.metadata, make_env=refuse)
    pool = WorkerPool("practice", 1, setup, spawn=spawn)
    with closing(pool), pytest.raises(ArmkitError, match=r"^No such task\.$"):
        pool.submit(RolloutJob(scene=0), None).result()

    hanging = Faulty("hang", folder, at=1)
    pool = WorkerPool("practice", 1, replace(setup, make_env=hanging, timeout=0.3, restarts=0), spawn=spawn)
    with closing(pool), pytest.raises(WorkerError, match=r"hung for 0.3 s"):
        pool.submit(RolloutJob(scene=0), None).result()
    wait_until(lambda: not is_alive(*hanging.pids()), seconds=20)


def main(checkpoint, folder):
    require_isolation()
    saved = read_policy(Path(checkpoint))
    with pytest.raises(ArmkitError, match="Cannot join a Ray cluster"), ray_workers("127.0.0.1:6379", 1):
        pass
    with patch.object(ray, "put", wraps=ray.put) as put, ray_workers(None, 1) as spawn:
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        check_nothing_calls_out()
        setup = WorkerSetup(metadata=saved.metadata, make_env=ToyEnv)
        with closing(WorkerPool("practice", 1, setup, spawn=spawn)) as pool:
            check_episodes(pool, saved, put)
        check_failures(spawn, saved, Path(folder))
    assert not ray.is_initialized()


if __name__ == "__main__":
    main(*sys.argv[1:])
