import pytest
from numpy.testing import assert_allclose

from tests.helpers.demos.conftest import Commands
from tests.helpers.demos.importing.recordings import observations, save


class Importer:
    """One saved episode, for a test to change and then import."""

    def __init__(self, folder, capsys):
        self.frames, self.source = observations(), folder / "source"
        self.episode = save(self.source, self.frames)
        self.table = self.episode / "poses.csv"
        self._commands = Commands(folder, capsys)

    def __getattr__(self, name):
        return getattr(self._commands, name)

    def run(self, flags="", out=None):
        return self._commands.run("import", self.source, flags, out)

    def demos(self, flags=""):
        return self._commands.imported(self.source, flags)

    def gives_the_same(self, flags="", frames=None):
        (demo,) = self.demos(flags)
        for read, frame in zip(demo, frames or self.frames, strict=True):
            assert_allclose(read["gripper_pose"][:3], frame["gripper_pose"][:3], atol=1e-6)
            assert abs(read["gripper_pose"][3:] @ frame["gripper_pose"][3:]) == pytest.approx(1)
            assert read["gripper_open"] == frame["gripper_open"]
            assert_allclose(read["front_rgb"][:, 15, 20], frame["front_rgb"][15, 20], atol=2)
            assert_allclose(read["front_point_cloud"][2], 0.75, atol=1e-3)
            assert_allclose(read["front_camera_extrinsics"], frame["front_camera_extrinsics"], atol=1e-9)
        return demo

    def refusal(self, flags=""):
        return self._commands.refusal(self.source, flags)


@pytest.fixture
def importer(tmp_path, capsys):
    return Importer(tmp_path, capsys)
