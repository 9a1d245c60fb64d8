from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from armkit.agents.c2farm import q_learning as c2farm
from armkit.agents.c2farm.networks import QFunction
from armkit.agents.c2farm.policy import search
from armkit.agents.c2farm.voxels import OCCUPANCY, Grid
from armkit.agents.common.compute import Compute
from armkit.agents.common.executor import Executor
from armkit.agents.methods import create_agent
from armkit.conf.compose import compose_config
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import ObservationSpec
from tests.agents import toy
from tests.agents.arm.test_agent import practise, whole_state
from tests.agents.test_methods import SPEC, VOXELS, actions, demos


def config_for(method="C2FARM", recipe="paper", **changes):
    config = compose_config([f"method={method}", f"recipe={recipe}", *VOXELS]).method
    return replace(config, **changes)


def test_reward_alone_teaches_the_published_losses():
    config = config_for(bounds_offset=(0.015,), lr=3e-3, lambda_trans_qreg=0.01, lambda_rot_qreg=0.01)
    agent = create_agent(config, SPEC)
    generator = torch.Generator().manual_seed(0)
    low, high = torch.tensor(SPEC.scene_bounds).view(2, 3)

    def reward(action):
        return 50.0 * (action[:, 0] < 0.03) + 25.0 * (action[:, 2] > 0.8) + 25.0 * (action[:, 7] < 0.5)

    assert reward(actions(agent, demos(0))).mean() <= 50
    for step in range(80):
        batch = toy.random_practice(16, generator)
        batch["action"][:, :3] = low + (high - low) * torch.rand(16, 3, generator=generator)
        agent.update(step, {**batch, "reward": reward(batch["action"])})
    assert reward(actions(agent, demos(0))).mean() >= 75


def test_a_time_out_bootstraps_and_a_true_end_does_not():
    def target(**changes):
        return create_agent(config_for(), SPEC).update(0, demos(0, **changes))["voxels/target"]

    assert target(terminal=True) == 1
    assert target(terminal=True, timeout=True) == target(terminal=False) > 1


def test_the_last_levels_five_choices_share_one_target():
    values = torch.tensor([[0.5, 0.0, 0.0, 0.0, 0.0, 1.0]])
    torch.testing.assert_close(c2farm.by_level(values), torch.tensor([[0.5, 0.2]]))
    torch.testing.assert_close(
        c2farm.td_error(values, torch.tensor([[3.5, 1.0]])), torch.tensor([[2.5, 0.4]])
    )


def test_labels_lead_back_to_their_action_and_cubes_are_centred_on_voxels():
    q = QFunction(config_for(voxel_sizes=(4, 4, 5), bounds_offset=(0.02, 0.01)), SPEC, Compute())
    action = demos(0)["action"]
    grids, choices = q.choices_for(action, torch.zeros(8, 2, 3))
    torch.testing.assert_close(grids[1].centre, grids[0].centre_of(choices[:, 0]))
    torch.testing.assert_close(q.action_of(choices).abs(), action, rtol=0, atol=0.00201)


@pytest.mark.parametrize(("breadth", "path"), [(1, [0, 1]), (2, [1, 2]), (3, [1, 2]), (99, [3, 0])])
def test_the_tree_takes_the_best_mean_of_a_voxel_and_its_best_child(breadth, path):
    coarse = torch.tensor([[0.9, 0.8, 0.7, 0.6, 0, 0, 0, 0]])
    fine = torch.tensor([[0, 0.1, 0], [0, 0, 0.5], [0.55, 0, 0], [1, 0, 0], *[[0, 0, 0]] * 4])
    scene = Grid.around(torch.zeros(1, 3), 1.0, 2)
    table = SimpleNamespace(
        depth=2,
        scene=lambda count: scene,
        cube=lambda level, centre: Grid.around(centre, 0.5, 2),
        at_level=lambda level, view, grid: [fine[scene.voxel_at(grid.centre)] if level else coarse],
    )
    assert search(table, SimpleNamespace(state=[None]), breadth)[0].tolist() == [path]


def test_qte_with_breadth_one_is_c2farm_exactly():
    def outcome(method, **changes):
        config = config_for(
            method,
            "fast",
            voxel_features="plain",
            augment_looks=False,
            augment_misses=False,
            include_time=True,
            **changes,
        )
        agent = practise(create_agent(config, SPEC), range(2))
        return whole_state(agent), actions(agent, demos(0))

    plain = outcome("C2FARM")
    for changes in ({"tree_search_breadth": 1, "tree_during_update": True}, {"tree_during_act": False}):
        torch.testing.assert_close(outcome("QTE", **changes), plain, rtol=0, atol=0)
    weights, acted = outcome("QTE", tree_search_breadth=8)
    torch.testing.assert_close(weights, plain[0], rtol=0, atol=0)
    assert not np.array_equal(acted, plain[1])
    weights, _ = outcome("QTE", tree_search_breadth=8, tree_during_update=True)
    assert not all(map(torch.equal, weights.values(), plain[0].values()))


def test_only_a_generator_and_a_temperature_make_it_explore():
    observation, _ = toy.scenes(1, torch.Generator().manual_seed(0))
    for recipe, distinct in (("paper", 1), ("fast", 3)):
        agent = create_agent(config_for(recipe=recipe), SPEC)
        generators = [None, None, *(torch.Generator().manual_seed(seed) for seed in (0, 0, 1))]
        assert len({agent.act(observation, generator=g).action.tobytes() for g in generators}) == distinct


@pytest.mark.parametrize(("sizes", "offsets"), [((5,), ()), ((4, 3, 2), (0.03, 0.01))])
def test_any_levels_cameras_history_and_holes(sizes, offsets):
    shown = ObservationSpec(cameras=("front", "wrist"), resolution=(toy.SIZE, 9), timesteps=2)
    changes = {"voxel_sizes": sizes, "bounds_offset": offsets, "filters": (4, 4, 4), "image_crop_size": 10}
    agent = create_agent(config_for("QTE", "fast", **changes), replace(SPEC, observation=shown))
    batch = demos(0, terminal=False)
    batch["front_point_cloud"][0] = batch["front_point_cloud"][..., ::2] = torch.nan
    for key in [key for key in batch if key.startswith(("front_rgb", "front_point"))]:
        batch[key] = batch[key.replace("front", "wrist")] = batch[key][..., :9, :].repeat(1, 2, 1, 1, 1)
    metrics = agent.update(0, batch)
    assert all(value.isfinite().all() for value in metrics.values())
    assert np.isfinite(actions(agent, batch)).all()
    assert [picture.dtype for picture in agent.pictures().values()] == [np.uint8] * len(sizes)


def test_every_camera_fills_the_grid_and_only_fixed_ones_are_cropped():
    spec = replace(SPEC, observation=ObservationSpec(cameras=("front", "wrist"), resolution=(12, 12)))
    q = QFunction(config_for(voxel_sizes=(12, 12), bounds_offset=(0.06,), image_crop_size=2), spec, Compute())
    plane = toy.scenes(1, torch.Generator())[0]["front_point_cloud"][:, 0]
    cloud = torch.cat([plane + torch.tensor([0, 0, z])[:, None, None] for z in (0.005, 0.055)], 1)
    view = toy.view(cloud, cloud, torch.ones(1, 2, 12, 12, dtype=torch.bool))
    layers = [q.voxels(level, view, q.scene(1))[0, ..., OCCUPANCY].sum((0, 1)) for level in (0, 1)]
    assert [layer[layer > 0].tolist() for layer in layers] == [[144, 144], [4, 144]]


def test_micro_batches_tracing_and_bfloat16_change_little(trace_only):
    trace_only("eager")
    config = config_for("QTE", "fast", lambda_rot_qreg=1.0, image_crop_size=8)
    plain, *others = (
        create_agent(config, SPEC, compute=compute).update(0, demos(0, terminal=False))["voxels/loss"]
        for compute in (Compute(), Compute(micro_batch=3), Compute(compile=True), Compute(precision="bf16"))
    )
    for loss, tolerance in zip(others, (1e-5, 1e-5, 0.05), strict=True):
        torch.testing.assert_close(loss, plain, rtol=tolerance, atol=0)


def test_the_manual_explains_all_that_is_logged():
    agent = create_agent(config_for(cloning_weight=1.0), SPEC)
    names = agent.update(0, demos(0)).keys() - {"priority"} | agent.pictures().keys()
    page = (Path(__file__).parents[3] / "docs" / "methods.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("voxel_sizes=[8,8,8]", "bounds_offset must be 2 half-width"),
        ("rotation_resolution=7", "a divisor of 360"),
        ("filters=[8]", "two or more sizes"),
        ("image_crop_size=0", "at least 1, or null"),
        ("cloning_weight=-1", "0 or more"),
        ("tree_search_breadth=0", "at least 1"),
    ],
)
def test_mistakes_name_their_fix(override, message):
    with pytest.raises(ArmkitError, match=message):
        compose_config(["method=QTE", f"method.{override}"])


def test_the_second_thread_changes_no_bit(monkeypatch):
    states = []
    for used in (False, True):
        monkeypatch.setattr(Executor, "uses_second_thread", lambda self, used=used: used)
        agent = create_agent(config_for(recipe="fast", include_pose=False), SPEC)
        for step in range(2):
            agent.update(step, demos(step, terminal=False))
        states.append(whole_state(agent))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_without_double_q_the_target_network_chooses_as_well_as_values():
    def targets(online_seed):
        for double_q in (True, False):
            agent = create_agent(config_for(double_q=double_q), SPEC)
            agent.load_policy_state(create_agent(config_for(), SPEC, seed=online_seed).policy_state())
            yield agent.update(0, demos(0, terminal=False))["voxels/target"].item()

    (double, single), (chosen_by_another, unchanged) = targets(0), targets(1)
    assert double == pytest.approx(single) == unchanged != pytest.approx(chosen_by_another)
