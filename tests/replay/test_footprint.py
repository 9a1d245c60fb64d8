import gc
import logging
import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec, camera_elements
from armkit.replay import footprint, journal
from armkit.replay.buffers import create_replay
from armkit.replay.config import ReplayConfig
from armkit.replay.layout import Episode, agent_layout
from armkit.replay.packing import Packer
from tests.replay.episodes import random_camera

SPEC = ObservationSpec()
GB = 10**9


def memory_held_after_filling(config, directory=None):
    camera = random_camera(np.random.default_rng(0), 128, 128)
    observation = camera_elements("front", np.zeros((128, 128, 3), np.uint8), np.ones((128, 128)), camera)
    observation |= {"low_dim_state": np.zeros(4), "front_pixel_coord": [0, 0]}
    tracemalloc.start()
    try:
        with create_replay(config, SPEC, directory=directory) as buffer:
            for _ in range(60):
                buffer.add_episode(Episode([observation] * 5, np.zeros((4, 8)), np.zeros(4), timeout=False))
            gc.collect()
            return tracemalloc.get_traced_memory()[0], buffer.footprint
    finally:
        tracemalloc.stop()


def test_the_estimate_is_shown_and_is_what_a_full_buffer_takes(caplog):
    with caplog.at_level(logging.INFO):
        held, estimate = memory_held_after_filling(ReplayConfig(capacity=200))
    assert "up to 16.5 MB in RAM" in caplog.text
    assert held / 200 == pytest.approx(estimate.observation_bytes, rel=0.02)
    assert held / 200 <= 85_000


def test_on_disk_only_the_newest_segment_is_in_memory_and_old_ones_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 10**6)
    held, _ = memory_held_after_filling(ReplayConfig(capacity=200, use_disk=True), tmp_path)
    assert held < 2e6
    assert 200 * 81_920 < sum(path.stat().st_size for path in tmp_path.iterdir()) < 200 * 85_000 + 2e6


def test_too_much_for_ram_is_refused_with_a_capacity_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(footprint, "free_ram", lambda: GB // 10)
    with pytest.raises(ArmkitError, match=r"8\.3 GB in RAM.*replay\.use_disk=true") as error:
        create_replay(ReplayConfig(), SPEC, directory=tmp_path / "replay")
    assert not (tmp_path / "replay").exists()
    capacity = int(str(error.value).split("replay.capacity=")[1].split()[0])
    create_replay(ReplayConfig(capacity=capacity), SPEC)
    create_replay(ReplayConfig(capacity=capacity + 1, use_disk=True), SPEC, directory=tmp_path).shutdown()
    with pytest.raises(ArmkitError):
        create_replay(ReplayConfig(capacity=capacity + 1), SPEC)


def test_a_capacity_beyond_any_machine_is_refused():
    with pytest.raises(ArmkitError, match=r"replay\.capacity"):
        create_replay(ReplayConfig(capacity=10**12), SPEC)


def test_too_much_for_the_disk_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=GB))
    with pytest.raises(ArmkitError, match=r"on disk, where 1\.0 GB is free.*replay\.path"):
        create_replay(ReplayConfig(use_disk=True), SPEC, directory=tmp_path / "new" / "replay")


@pytest.mark.parametrize(
    ("chosen", "message"), [({"use_disk": True}, "replay.path"), ({"use_gpu": True}, "cpu")]
)
def test_a_place_that_is_not_there_is_refused(chosen, message):
    with pytest.raises(ArmkitError, match=message):
        create_replay(ReplayConfig(**chosen), SPEC)


def test_frames_go_to_a_gpu_that_has_room(monkeypatch):
    def place(free, use_gpu):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, free))
        config, packer = ReplayConfig(use_gpu=use_gpu), Packer(agent_layout(SPEC))
        return footprint.plan_footprint(config, packer, torch.device("cuda"), None).place

    monkeypatch.setattr(footprint, "free_ram", lambda: 100 * GB)
    assert place(20 * GB, None) == place(10 * GB, True) == "on the GPU"
    assert place(10 * GB, None) == place(20 * GB, False) == "in RAM"
    with pytest.raises(ArmkitError, match=r"replay\.use_gpu=false"):
        place(5 * GB, True)


@pytest.mark.parametrize("key", ["batch_size", "n_step", "timesteps"])
def test_a_batch_beyond_any_machine_is_refused(key):
    with pytest.raises(ArmkitError, match=rf"A batch needs at least .* GB in RAM.*{key} \(10000000000\)"):
        create_replay(ReplayConfig(capacity=10, **{key: 10**10}), agent_layout(SPEC))


def test_so_is_one_that_is_asked_for_later():
    with pytest.raises(ArmkitError, match="A batch needs at least"):
        create_replay(ReplayConfig(capacity=10), agent_layout(SPEC)).sample_transition_batch(10**10)
