import pickle
import shutil

import numpy as np
import pytest
import torch

from armkit.agents.arm.config import ArmConfig
from armkit.agents.arm.crops import window_at
from armkit.agents.common.view import View
from armkit.helpers.observation import ObservationSpec, low_dim_state
from armkit.runners.policy.checkpoints import read_metadata, read_policy
from armkit.runners.policy.loading import load_policy
from tests.runners.policy.published import BOUNDS, save_run
from tests.runners.toy import ToyEnv

ARM = {
    "gripper_open": np.array(1.0),
    "gripper_pose": np.array([0.25, 0, 1.2, 0, 1, 0, 0]),
    "gripper_joint_positions": np.array([0.04, 0.04]),
}
CONFIG = {
    "rlbench": {
        "task": "open_drawer",
        "cameras": "wrist",
        "camera_resolution": [64, 48],
        "episode_length": 7,
        "key_of_a_fork": 1,
    },
    "method": {"name": "ARM", "activation": "elu", "crop_shape": [8, 8], "q_conf": False},
    "framework": {"gpu": 0},
}


class Touch:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def observation():
    seen = ToyEnv().reset(seed=0)
    return {**ARM, **{key: seen[key] for key in ("front_rgb", "front_point_cloud")}}


@pytest.fixture
def weights(tmp_path):
    return save_run(tmp_path / "ARM")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "imported"


@pytest.fixture
def refused(armkit, out):
    def run(*words):
        message = armkit("import-weights", *words, "--out", out, status=2).err
        assert not list(out.parent.glob("*imported*"))
        return message

    return run


def test_imported_weights_act_as_the_published_code_did(armkit, check_data, out, monkeypatch):
    folder = check_data / "published-arm"
    armkit("import-weights", folder, "--out", out)
    agent = load_policy(out).runtime.agent
    batch, expected = np.load(folder / "batch.npz"), np.load(folder / "expected.npz")
    keys = ("front_rgb", "front_point_cloud", "low_dim_state")
    views = [{key: torch.from_numpy(batch[key][row])[None, None] for key in keys} for row in range(4)]

    pixels = [agent.act(view).elements["front_pixel_coord"] for view in views]
    np.testing.assert_array_equal(pixels, expected["attention_argmax"])

    # The recorded actions are those at the batch's own pixels.
    stored = iter(torch.from_numpy(batch["front_pixel_coord"]).long())
    monkeypatch.setattr("armkit.agents.arm.policy.best_pixel", lambda q: next(stored)[None])
    actions = [agent.act(view).action for view in views]
    np.testing.assert_allclose(actions, expected["actor_mean_action"], atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "q_conf", "prelu"), [(4, True, False), (4, False, True), (11, True, True), (11, False, False)]
)
def test_the_networks_are_told_from_the_weights(armkit, tmp_path, out, inputs, q_conf, prelu):
    weights = save_run(tmp_path / "ARM", inputs=inputs, q_conf=q_conf, prelu=prelu)
    armkit("import-weights", weights, "--out", out, "--activation", "prelu" if prelu else "lrelu")
    saved = read_policy(out)
    assert saved.metadata.spec.observation.low_dim_size == inputs
    assert saved.metadata.method.q_conf == q_conf
    theirs = torch.load(weights / "pose_actor.pt", weights_only=True)["_actor_network._fcs.2.linear.weight"]
    assert torch.equal(saved.weights["actor.dense.2.linear.weight"], theirs)
    action = load_policy(out).act(observation())
    assert (BOUNDS[0] <= action).all()
    assert (action <= BOUNDS[1]).all()


def test_with_no_config_the_published_defaults_are_used_and_named(armkit, weights, out):
    printed = armkit("import-weights", weights, "--out", out).out
    metadata = read_metadata(out)
    assert metadata.spec.observation == ObservationSpec(time_lag=1)
    assert metadata.method == ArmConfig(published_crop=True)
    assert (metadata.recipe, metadata.rlbench.backend) == ("paper", "coppelia")
    np.testing.assert_array_equal([metadata.spec.action_min, metadata.spec.action_max], BOUNDS)
    assert "none found" in printed
    assert printed.count("published default") == 6
    assert sorted(path.name for path in out.iterdir()) == ["policy.json", "policy.safetensors"]


def test_flags_beat_the_config_and_so_do_the_weights(armkit, tmp_path, out):
    weights = save_run(tmp_path / "ARM", config=CONFIG, seed=3, q_conf=True)
    armkit("import-weights", weights, "--out", out)
    metadata = read_metadata(out)
    assert metadata.spec.observation == ObservationSpec(
        cameras=("wrist",), resolution=(64, 48), episode_length=7, time_lag=1
    )
    assert metadata.method == ArmConfig(activation="elu", crop_shape=(8, 8), published_crop=True, q_conf=True)
    assert (metadata.rlbench.task, metadata.seed) == ("open_drawer", 3)

    flags = (
        "--task push --camera top --resolution 40 32 --episode-length 5 --activation relu --crop-shape 4 6"
    )
    armkit("import-weights", weights, "--out", tmp_path / "other", *flags.split())
    metadata = read_metadata(tmp_path / "other")
    assert metadata.spec.observation == ObservationSpec(
        cameras=("top",), resolution=(40, 32), episode_length=5, time_lag=1
    )
    assert (metadata.rlbench.task, metadata.method.activation, metadata.method.crop_shape) == (
        "push",
        "relu",
        (4, 6),
    )


def test_a_run_gives_its_latest_weights(armkit, refused, tmp_path):
    root = tmp_path / "ARM"
    save_run(root, update=900)
    latest = save_run(root, update=1000)
    (latest.parent / "1100").mkdir()
    for number, path in enumerate([root, root / "seed0", latest.parent]):
        assert f"{latest}\n" in armkit("import-weights", path, "--out", tmp_path / f"out{number}").out
    save_run(root, seed=1)
    assert "several runs: seed0, seed1" in refused(root)


def test_files_moved_apart_are_named_by_flags(armkit, refused, tmp_path, out):
    weights = save_run(tmp_path / "ARM", config=CONFIG)
    moved = shutil.copytree(weights, tmp_path / "a" / "b" / "c" / "moved")
    assert "--action-bounds" in refused(moved)
    files = ["--action-bounds", weights.parents[1] / "action_min_max.pkl"]
    armkit("import-weights", moved, "--out", out, *files, "--config", tmp_path / "ARM/.hydra/config.yaml")
    assert read_metadata(out).rlbench.task == "open_drawer"


def test_the_old_torch_format_is_read(armkit, weights, out):
    for file in weights.iterdir():
        torch.save(torch.load(file, weights_only=True), file, _use_new_zipfile_serialization=False)
    armkit("import-weights", weights, "--out", out)


def test_nothing_is_overwritten(armkit, weights, out):
    out.mkdir()
    armkit("import-weights", weights, "--out", out)
    before = (out / "policy.json").read_bytes()
    assert "exists already" in armkit("import-weights", weights, "--out", out, "--task", "x", status=2).err
    assert (out / "policy.json").read_bytes() == before


def test_no_file_can_run_code(refused, weights, tmp_path):
    payload = Touch(tmp_path / "ran")
    (weights.parents[1] / "action_min_max.pkl").write_bytes(pickle.dumps(payload))
    assert "action_min_max.pkl" in refused(weights)
    torch.save({"weight": payload}, weights / "pose_q.pt")
    assert "pose_q.pt is damaged or holds more than tensors" in refused(weights)
    assert not payload.path.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state, key: state | {key: state[key] * torch.nan}, "NaN"),
        (
            lambda state, key: state | {key: state[key][:, :67]},
            "(64, 67, 1, 1), and should be (64, 68, 1, 1)",
        ),
        (lambda state, key: {k: v for k, v in state.items() if k != key}, "is absent"),
        (lambda state, key: state | {"_extra.weight": state[key]}, "_extra.weight"),
        (lambda state, key: state | {key: state[key].long()}, "state_dict"),
        (lambda state, key: {"model": state}, "state_dict"),
    ],
)
def test_other_networks_are_refused(refused, weights, change, message):
    file = weights / "pose_actor.pt"
    torch.save(change(torch.load(file, weights_only=True), "_actor_network._convs.0.conv2d.weight"), file)
    assert message in refused(weights)


@pytest.mark.parametrize("bounds", [BOUNDS[::-1], BOUNDS[:1], (BOUNDS[0], BOUNDS[1] * np.inf), "text"])
def test_wrong_bounds_are_refused(refused, weights, bounds):
    (weights.parents[1] / "action_min_max.pkl").write_bytes(pickle.dumps(bounds))
    assert "action_min_max.pkl" in refused(weights)


def test_other_mistakes_name_their_cause(refused, weights, tmp_path):
    assert "not a folder" in refused(weights / "pose_q.pt")
    assert "No .pt files" in refused(tmp_path)
    assert "lrelu" in refused(weights, "--activation", "lerlu")
    assert "--activation" in refused(weights, "--activation", "prelu")
    assert "does not fit" in refused(weights, "--resolution", 8, 8)
    config = tmp_path / "config.yaml"
    for text, message in [("[", "Cannot read"), ("{rlbench: {}, method: {name: SAC}}", "a SAC run")]:
        config.write_text(text)
        assert message in refused(weights, "--config", config)
    file = weights / "pose_q.pt"
    file.write_bytes(file.read_bytes()[:5000])
    assert "pose_q.pt is damaged" in refused(weights)
    file.unlink()
    assert "pose_q.pt is missing" in refused(weights)


@pytest.mark.parametrize(
    ("centre", "exact", "published"),
    [
        (0, [*range(16)], [*range(16)]),
        (40, [*range(32, 48)], [*range(32, 48)]),
        (64, [*range(56, 72)], [*range(56, 65), *range(64, 71)]),
        (100, [*range(92, 108)], [*range(91, 107)]),
        (127, [*range(112, 128)], [*range(111, 127)]),
    ],
)
def test_the_published_crop_slips_a_pixel_past_the_centre(centre, exact, published):
    grid = torch.stack(torch.meshgrid(torch.arange(128), torch.arange(128), indexing="ij"))[None]
    view = View(grid, grid, grid, torch.zeros(1, 4), torch.zeros(1))
    for slips, wanted in ((False, exact), (True, published)):
        config = ArmConfig(published_crop=slips)
        assert window_at(view, torch.tensor([[centre, 20]]), config).rgb[0, 0, :, 0].tolist() == wanted
        assert window_at(view, torch.tensor([[20, centre]]), config).cloud[0, 1, 0].tolist() == wanted


def test_time_runs_a_step_late_for_imported_weights_alone(armkit, weights, out):
    armkit("import-weights", weights, "--out", out, "--episode-length", 5)
    policy = load_policy(out)
    assert [policy.decide(observation()).elements["low_dim_state"][-1] for _ in range(4)] == [1, 1, 0.5, 0]
    assert [low_dim_state(ARM, t, ObservationSpec(episode_length=5))[-1] for t in range(4)] == [
        1,
        0.5,
        0,
        -0.5,
    ]
