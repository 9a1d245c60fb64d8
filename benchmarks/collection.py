"""How practice scales over Ray workers with a slow simulator, and how many simulators one learner can use.

Ray is started only inside a network namespace that has nothing but loopback.
"""

import argparse
import json
import os
import pickle
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path

from loopback import isolated, require_isolation, why_not_isolated

from armkit.envs.protocol import StepResult

STEP_SECONDS = 1.0
WORKERS = 16
EPISODE_STEPS = 3
ROUNDS = 3
UPDATES = 10
LINK_BYTES_PER_SECOND = 125e6


class SlowEnv:
    """Shows one real frame, and sleeps through each step."""

    def __init__(self, frame, config):
        self._frame = frame

    def reset(self, *, seed):
        # A copy, or else an episode would travel as one frame and some references to it.
        return {key: value.copy() for key, value in self._frame.items()}

    def step(self, action):
        time.sleep(STEP_SECONDS)
        return StepResult(observation=self.reset(seed=0), reward=0.0, terminated=False)

    def close(self):
        pass


def make_trainer(config, folder):
    from armkit.replay.buffers import create_replay
    from armkit.runners.policy.checkpoints import PolicyMetadata
    from armkit.runners.train.demos import add_demos, find_demos, settle_demos
    from armkit.runners.train.trainer import Progress, Trainer

    replay = create_replay(config.replay, config.observation_spec, directory=folder)
    demos = find_demos(config, 0)
    spec, transitions = add_demos(replay, demos, config.method, *settle_demos(demos, config), goals=None)
    metadata = PolicyMetadata(
        recipe=config.recipe, seed=0, device="cpu", method=config.method, spec=spec, rlbench=config.rlbench
    )
    return Trainer(metadata, metadata.build_learner("cpu"), replay, Progress(demo_transitions=transitions))


def collect(pool, workers, trainer):
    """Transitions per second into replay, the learner's CPU seconds for each, and the bytes of each."""
    from armkit.runners.policy.checkpoints import pack
    from armkit.runners.rollouts.rollout import RolloutJob

    def roll_out(count):
        pending, state = [], trainer.agent.policy_state()
        for scene in range(count):
            # The worst case: every episode has weights of its own.
            weights = pack(
                {name: t + 1e-6 * scene if t.is_floating_point() else t for name, t in state.items()}
            )
            pending.append(pool.submit(RolloutJob(scene=scene, explore=True, practice=True), weights))
        for future in pending:
            trainer.add_rollout(future.result())
        return [future.result() for future in pending]

    roll_out(workers)  # Starts every worker.
    wall, cpu = time.perf_counter(), time.process_time()
    rollouts = roll_out(ROUNDS * workers)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    steps = sum(rollout.steps for rollout in rollouts)
    return steps / wall, cpu / steps, sum(len(pickle.dumps(rollout)) for rollout in rollouts) / steps


def measure(folder):
    from armkit.conf.compose import compose_config
    from armkit.envs.backends import create_env
    from armkit.runners.policy.checkpoints import pack
    from armkit.runners.rollouts.ray_workers import ray_workers
    from armkit.runners.rollouts.worker_pool import WorkerPool, WorkerSetup
    from armkit.runners.train.context import Stopwatch

    require_isolation()
    config = compose_config(
        f"rlbench.task=reach_target rlbench.demos=1 rlbench.episode_length={EPISODE_STEPS} "
        "method.pose_network=object method.qattention_network=relief rlbench.camera_resolution=[64,64] "
        "method.learn_from_reward=false framework.replay_ratio=8".split()
    )
    with closing(create_env(config.rlbench)) as env:
        frame = dict(env.reset(seed=0))
    trainer, rates = make_trainer(config, folder), {}
    setup = WorkerSetup(metadata=trainer.metadata, make_env=partial(SlowEnv, frame))
    with ray_workers(None, WORKERS) as spawn:
        for workers in (1, WORKERS):
            with closing(WorkerPool("practice", workers, setup, spawn=spawn)) as pool:
                rates[workers], intake, frame_bytes = collect(pool, workers, trainer)
    trainer.update(Stopwatch())
    start = time.process_time()
    for _ in range(UPDATES):
        trainer.update(Stopwatch())
    update = (time.process_time() - start) / UPDATES
    learning = update * config.framework.replay_ratio / config.replay.batch_size
    weight_bytes = len(pack(trainer.agent.policy_state())) / EPISODE_STEPS
    trainer.replay.shutdown()
    return {
        "transitions_per_second_1": rates[1],
        f"transitions_per_second_{WORKERS}": rates[WORKERS],
        "scaling": rates[WORKERS] / (WORKERS * rates[1]),
        "frame_bytes_per_transition": frame_bytes,
        "weight_bytes_per_transition": weight_bytes,
        "intake_cpu_seconds_per_transition": intake,
        "update_cpu_seconds_per_transition": learning,
        "simulators_at_the_replay_ratio": STEP_SECONDS / (intake + learning),
        "simulators_with_free_updates": STEP_SECONDS / intake,
        "simulators_on_a_gigabit_link": STEP_SECONDS * LINK_BYTES_PER_SECOND / max(frame_bytes, weight_bytes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.scratch is None:
        if reason := why_not_isolated():
            sys.exit(f"Not measured: {reason}")
        with tempfile.TemporaryDirectory() as scratch:
            command = isolated(sys.executable, *sys.argv, "--scratch", scratch)
            variables = {"RAY_TMPDIR": scratch, "ARMKIT_CACHE": scratch, "OMP_NUM_THREADS": "1"}
            sys.exit(subprocess.run(command, env=os.environ | variables).returncode)
    with redirect_stdout(sys.stderr):
        figures = {name: round(value, 4) for name, value in measure(arguments.scratch / "replay").items()}
    scaling = figures["scaling"]
    target = {"name": f"{WORKERS} workers against {WORKERS} times one", "measured": scaling, "target": 0.8}
    target["met"] = scaling >= target["target"]
    if arguments.json:
        about = {"machine": platform.platform(), "cores": os.cpu_count()}
        print(json.dumps({"format_version": 1, "targets": [target], "figures": figures, **about}, indent=2))
        return
    for name, value in figures.items():
        print(f"{name:38}{value:>14,}")
    print(f"{target['name']}: {scaling:.0%}, at least 80%: {'met' if target['met'] else 'MISSED'}")


if __name__ == "__main__":
    main()
