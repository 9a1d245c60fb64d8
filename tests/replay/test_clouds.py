import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from armkit.helpers.camera import back_project
from armkit.helpers.observation import camera_elements
from armkit.replay.buffers import UniformReplayBuffer
from armkit.replay.config import ReplayConfig
from armkit.replay.layout import Episode, ReplayLayout
from armkit.replay.samplers import UniformSampler
from armkit.replay.storage import Storage
from tests.replay.episodes import DISCOUNT, ListReplay, make_buffer, make_episode, random_camera

SHAPE = (96, 128)


def stored_clouds(depths, cameras):
    """(N, H, W, 3), for all but the last."""
    buffer = UniformReplayBuffer(
        ReplayConfig(capacity=20), ReplayLayout(cameras=("front",), image_shape=SHAPE)
    )
    rgb, count = np.zeros((*SHAPE, 3), np.uint8), len(depths) - 1
    with np.errstate(invalid="ignore"):
        observations = [camera_elements("front", rgb, *pair) for pair in zip(depths, cameras, strict=True)]
    buffer.add_episode(Episode(observations, np.zeros((count, 8)), np.zeros(count), timeout=False))
    clouds = buffer.sample_transition_batch(indices=range(count))["front_point_cloud"]
    return clouds[:, 0].permute(0, 2, 3, 1).numpy()


@settings(max_examples=20)
@given(seed=st.integers(0, 99), far=st.floats(0.2, 16.3), moving=st.booleans())
def test_clouds_are_within_a_fifth_of_a_millimetre(seed, far, moving):
    rng = np.random.default_rng(seed)
    depths = rng.uniform(0.01, far, (14, *SHAPE))
    cameras = [random_camera(np.random.default_rng(seed + moving * i), *SHAPE) for i in range(14)]
    for cloud, depth, camera in zip(stored_clouds(depths, cameras), depths, cameras, strict=False):
        assert np.linalg.norm(cloud - back_project(depth, camera), axis=-1).max() < 2e-4


def test_holes_and_nothing_else_are_nan():
    depth = np.ones(SHAPE)
    depth[0, :5] = 0, np.nan, np.inf, -1, 1e-6
    clouds = stored_clouds(
        [depth, np.zeros(SHAPE), depth], [random_camera(np.random.default_rng(0), *SHAPE)] * 3
    )
    assert np.isnan(clouds[0, 0, :4]).all()
    assert np.isnan(clouds[0]).sum() == 4 * 3
    assert np.isnan(clouds[1]).all()


def test_a_far_background_coarsens_its_own_frame_and_is_not_clipped():
    rng = np.random.default_rng(0)
    depths, camera = rng.uniform(0.5, 2, (3, *SHAPE)), random_camera(rng, *SHAPE)
    depths[0, 0, 0] = 60
    clouds = stored_clouds(depths, [camera] * 3)
    np.testing.assert_allclose(clouds[0], back_project(depths[0], camera), rtol=0, atol=7e-4)
    np.testing.assert_allclose(clouds[1], back_project(depths[1], camera), rtol=0, atol=1e-4)


def test_frames_held_as_tensors_read_the_same():
    """The code that a GPU runs, here on the CPU."""
    buffer, cpu = make_buffer(capacity=10, timesteps=2, n_step=2), torch.device("cpu")
    storage, model = Storage(buffer.config, buffer._packer, UniformSampler(0), cpu), ListReplay(buffer.config)
    for number in range(9):
        model.add(episode := make_episode(number % 6, demo=number % 3 == 0))
        (steps,) = buffer._packer.pack_episodes([episode])
        storage.insert(storage.make_record(steps, timeout=False, demo=episode.demo))
    assert isinstance(storage.practice[0].frames, torch.Tensor)
    slots, _ = storage.locate(np.array(list(model.transitions())))
    model.check_batch(storage.read(slots, discount=DISCOUNT, device=cpu))


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize(
    ("place", "chosen"), [("on the GPU", {}), ("in RAM", {"use_gpu": False}), ("on disk", {"use_disk": True})]
)
def test_a_gpu_gets_the_same_batches(tmp_path, small_segments, place, chosen):
    with make_buffer(tmp_path, device="cuda", capacity=10, timesteps=2, n_step=2, **chosen) as buffer:
        assert buffer.footprint.place == place
        model = ListReplay(buffer.config)
        for number in range(9):
            model.add(episode := make_episode(number, demo=number % 3 == 0))
            buffer.add_episode(episode)
        state = buffer.pin()
        batch = buffer.sample_transition_batch()
        assert all(tensor.is_cuda for tensor in batch.values())
        buffer.set_priority(batch["indices"], batch["reward"].abs())
        buffer.add_episode(make_episode(9))
        buffer.restore(state)
        assert torch.equal(buffer.sample_transition_batch()["indices"], batch["indices"])
        model.check_holds_exactly(buffer)
