"""Train on a two-node loopback cluster, and kill the worker node once practice has reached an episode.

    python -m tests.runners.rollouts.lose_a_node FOLDER EPISODE toy|real OVERRIDES

It refuses to run outside a namespace with only loopback. No worker can see FOLDER, where the run
is. FOLDER/seen.json says what the learner was given.
"""

import json
import os
import secrets
import sys
from pathlib import Path
from unittest.mock import patch

import ray

from armkit.conf.compose import compose_config
from armkit.envs.backends import create_env
from armkit.runners.rollouts import ray_workers
from armkit.runners.train.trainer import Trainer
from benchmarks.loopback import ADDRESS, HEAD, WORKER, node
from tests.runners.toy import ToyEnv, train


def main(folder, episode, kind, *overrides):
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    folder, seen, add_rollout = Path(folder), {"scenes": [], "steps": []}, Trainer.add_rollout
    settings = ["framework.workers=ray", f"framework.ray_address={ADDRESS}", f"framework.logdir={folder}"]
    config = compose_config([*overrides, *settings])
    cpus = config.framework.train_envs + config.framework.eval_envs

    def watch(trainer, rollout):
        add_rollout(trainer, rollout)
        seen["scenes"].append(rollout.scene)
        seen["steps"].append(rollout.steps)
        if len(seen["scenes"]) == int(episode):
            seen["killed_at_update"] = trainer.progress.update
            worker.kill()
            if kind == "toy":
                ray_workers.PLACE_SECONDS = 0.5
        seen["nodes_alive"] = sorted(entry["Alive"] for entry in ray.nodes())

    # The head offers no CPU, so every worker starts on the node that dies and none has a free CPU to go to.
    with (
        node(HEAD, "--head", "--num-cpus=0", hide=folder),
        node(WORKER, f"--address={ADDRESS}", f"--num-cpus={cpus}", hide=folder) as worker,
        patch.object(Trainer, "add_rollout", watch),
    ):
        train(config, make_env=ToyEnv if kind == "toy" else create_env)
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
