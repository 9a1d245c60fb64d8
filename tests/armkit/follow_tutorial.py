"""Does what the tutorial says, in one process, with every job cut short. Argument: PAGE"""

import re
import runpy
import shlex
import sys
from pathlib import Path

from armkit.cli import main

(page,) = sys.argv[1:]
SHORTER = {
    "generate": "--episodes=3 --resolution 48 48",
    "eval": "--episodes=1",
    "train": (
        "rlbench.camera_resolution=[24,24] rlbench.episode_length=5 replay.batch_size=2 replay.capacity=100 "
        "framework.training_iterations=2 framework.demo_iterations=1 framework.eval_episodes=1 "
        "framework.test_episodes=1 framework.videos=0 framework.gpu=null framework.tensorboard_logging=false"
    ),
}

for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", Path(page).read_text(), re.S | re.M):
    if language == "python":
        Path(block.split()[1]).write_text(block)
        continue
    for line in block.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line.replace("rlbench.demos=40", "rlbench.demos=4"))
        if program == "python":
            runpy.run_path(*words)
            continue
        words += ["rlbench.demos=3"] * ("rlbench.demo_path=data" in words)
        words += SHORTER.get(words[words[0] == "demos"], "").split() * ("--demos" not in words)
        if main(words):
            sys.exit(f"This failed: {line}")
