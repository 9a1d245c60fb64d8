import itertools

import pytest

import armkit
from armkit.cli import main
from armkit.envs.config import EnvConfig
from armkit.envs.recording import record_demos


class Commands:
    """Runs `armkit demos ...` with a new `--out` each time, and keeps what it said."""

    def __init__(self, folder, capsys):
        self._outs, self._capsys = (folder / f"out{n}" for n in itertools.count()), capsys

    def run(self, verb, source, flags="", out=None):
        self.out = out or next(self._outs)
        task = ["--task", "wipe"] if verb == "import" else []
        status = main(["demos", verb, str(source), *task, "--out", str(self.out), *flags.split()])
        self.printed = self._capsys.readouterr()
        self.said = self.printed.out + self.printed.err
        return status

    def result(self, verb, source, flags=""):
        assert self.run(verb, source, flags) == 0, self.said
        return self.out

    def imported(self, source, flags=""):
        return armkit.load_demos(self.result("import", source, flags))

    def refusal(self, source, flags="", verb="import"):
        assert self.run(verb, source, flags) == 2, self.said
        assert not [path for path in self.out.rglob("*") if path.is_file() and path.name != "sheet.png"]
        return self.said[self.said.index("armkit: ") :]


@pytest.fixture
def commands(tmp_path, capsys):
    return Commands(tmp_path, capsys)


@pytest.fixture(scope="session")
def wine_demos(tmp_path_factory):
    """Simulated demos in which the hand tilts, seen by a fixed camera and by one on the wrist."""
    out = tmp_path_factory.mktemp("wine")
    record_demos(EnvConfig(task="stack_wine", demos=4, cameras=("front", "wrist")), out)
    return out


@pytest.fixture
def train_on(tmp_path, tiny):
    """Trains briefly on imported demos, and returns the policy's first action in them."""

    def run(demos, camera="front"):
        ours = ["rlbench.task=wipe", "rlbench.demos=1", f"rlbench.demo_path={demos}"]
        folder = armkit.train(
            [
                *tiny,
                *ours,
                f"rlbench.cameras=[{camera}]",
                f"framework.logdir={tmp_path}/runs",
                "rlbench.episode_length=10",
            ]
        )
        return armkit.load_policy(folder).act(armkit.load_demos(demos)[0][0])

    return run
