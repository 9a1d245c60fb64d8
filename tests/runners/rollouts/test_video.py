import tracemalloc

import av
import numpy as np
import pytest

from armkit.helpers.errors import ArmkitError
from armkit.runners.rollouts.video import PAUSE_FRAMES, Video

CAMERA = np.full((64, 64, 3), 90, np.uint8)


def test_frames_go_to_disk_as_they_come_under_a_name_that_is_no_video_s(tmp_path):
    video, frame = Video(tmp_path / "a.mp4"), np.zeros((120, 240, 3), np.uint8)
    video.add_decision(CAMERA, None)
    tracemalloc.start()
    for number in range(200):
        video.add_motion(frame + number)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * frame.nbytes
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4.partial"]
    with av.open(str(tmp_path / "a.mp4.partial")) as so_far:
        assert next(so_far.decode(video=0)).width == 768
    video.save()
    video.add_motion(frame)  # A camera's thread may be late.
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]
    with av.open(str(tmp_path / "a.mp4")) as whole:
        assert whole.streams.video[0].frames == len(list(whole.decode(video=0))) == 200 + 2 * PAUSE_FRAMES


def test_a_video_that_cannot_be_written_lets_the_episode_end(tmp_path):
    (tmp_path / "videos").touch()
    video = Video(tmp_path / "videos" / "a.mp4")
    for _ in range(30):
        video.add_decision(CAMERA, None)
    with pytest.raises(ArmkitError, match=r"Cannot write .*a\.mp4"):
        video.save()
