import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from armkit.agents import methods
from armkit.agents.common.executor import Executor
from armkit.agents.protocol import AgentSpec
from armkit.conf import limits, plan
from armkit.conf.compose import compose_config
from armkit.conf.estimate import PUBLISHED_BYTES, learner_needs, may_need_over
from armkit.conf.plan import plan_jobs, split_cluster
from armkit.helpers.errors import ArmkitError
from armkit.helpers.observation import camera_elements
from armkit.replay.buffers import create_replay
from armkit.replay.layout import Episode
from tests.release.manual import PAGES
from tests.replay.episodes import random_camera

GB = 10**9


@pytest.fixture(autouse=True)
def machine_of_16_gb(monkeypatch):
    monkeypatch.setattr(limits, "ram_limit", lambda: 16 * GB)
    monkeypatch.setattr(limits, "shared_ram_limit", lambda: 16 * GB)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture
def nothing_is_built(monkeypatch):
    for name in ("create_env", "create_agent"):
        monkeypatch.setattr(plan, name, lambda *args, **options: pytest.fail("work began"))


@pytest.mark.parametrize(
    ("words", "part"),
    [
        ("replay.batch_size=160000", "the batch"),
        ("replay.batch_size=1e300", "the batch"),
        ("recipe=paper replay.timesteps=100", "the batch"),
        ("recipe=paper rlbench.camera_resolution=[4000,4000]", "the batch"),
        ("method.qattention_filters=[16,24,32000]", "the networks"),
        ("recipe=paper method.pose_width=3200", "the networks"),
        ("method.pose_width=32000", "the networks"),
        (
            "recipe=paper method.pose_width=512 framework.micro_batch=128 method.crop_shape=[64,64]",
            "activations",
        ),
        ("recipe=paper replay.batch_size=2000 framework.micro_batch=2000", "activations"),
        ("method=C2FARM method.voxel_sizes=[1600,12]", "activations"),
        ("method=C2FARM method.filters=[8,16,32000]", "the networks"),
        ("method=QTE method.rotation_resolution=0.00001", "the networks"),
        ("replay.capacity=20000000", "the replay"),
        ("replay.use_disk=true replay.capacity=1e15", "the replay"),
        ("framework.workers=process framework.train_envs=400", "workers"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_its_estimate_and_setting(nothing_is_built, words, part):
    key = words.split()[-1].partition("=")[0]
    with pytest.raises(ArmkitError, match=rf"needs at least \S+ GB .*Most is for {part}: .*{key}="):
        plan_jobs(words.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("method.pose_width=1e17", "too large for torch. Lower one of .*pose_width"),
        ("method.pose_width=1e300", "too large for torch. Lower one of .*pose_width"),
        ("method=C2FARM method.voxel_sizes=[1e7,2]", "too large for torch. Lower one of method.voxel_sizes"),
        ("method.pose_network=point method.crop_shape=[16000,16000]", "crop_shape .* does not fit"),
    ],
)
def test_so_is_one_that_cannot_even_be_measured(nothing_is_built, words, message):
    with pytest.raises(ArmkitError, match=message):
        plan_jobs(words.split())


@pytest.mark.parametrize("method", methods.built_in())
def test_a_recipes_own_sizes_are_known_to_fit_without_measuring(method):
    needs = learner_needs(compose_config([f"method={method}", "recipe=paper"]), "cuda")
    assert sum(need.size for need in needs.values()) < PUBLISHED_BYTES
    for recipe in ("fast", "paper_small", "paper"):
        assert not may_need_over(compose_config([f"method={method}", f"recipe={recipe}"]), 4 * GB)


@pytest.mark.parametrize(("key", "most"), limits.MAX_COUNTS.items())
def test_each_count_has_the_limit_that_the_manual_states(nothing_is_built, key, most):
    with pytest.raises(ArmkitError, match=f"{key} must be at most {most:,}"):
        plan_jobs(["method=QTE", f"{key}={most + 1}"])
    limits.check_counts(compose_config(["method=QTE", f"{key}={most}"]))
    assert any(re.search(rf"`{key}`[^|]*\| {most:,} \|", page.read_text()) for page in PAGES)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("framework.start_seed=range(0,20000)", "has 20,000 runs"),
        ("method.discount=sort(shuffle(range(0,1,0.0001)))", "has 10,000 runs"),
        ("method.discount=range(0,inf)", "the limit is 1,000"),
        ("framework.start_seed=range(0,5,0)", "Cannot read the sweep"),
        ("framework.start_seed=range(50) rlbench.demos=range(1,51)", "start_seed, rlbench.demos has 2,500"),
        ("replay.batch_size=16,1600000", "Nothing was started.*batch_size=1600000: This run needs"),
    ],
)
def test_a_sweep_with_a_slip_is_refused_whole(words, message):
    with pytest.raises(ArmkitError, match=message):
        plan_jobs(words.split(), multirun=True)


def test_on_a_gpu_the_learner_is_held_to_its_memory_and_not_to_ram(monkeypatch):
    monkeypatch.setattr(limits, "planned_device", lambda framework: "cuda:0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80 * GB))
    large = ["recipe=paper", "replay.batch_size=2000", "replay.capacity=300000"]
    assert plan_jobs(large)
    with pytest.raises(ArmkitError, match=r"of RAM.*16\.0 GB.*the replay"):
        plan_jobs([*large, "replay.use_gpu=false"])
    with pytest.raises(ArmkitError, match=r"on the GPU.*80\.0 GB.*activations"):
        plan_jobs([*large, "replay.batch_size=10000"])


def test_a_submitted_job_is_held_to_what_it_asks_for_and_not_to_this_machine():
    pytest.importorskip("submitit")

    def planned(*words):
        cluster, rest = split_cluster(["cluster=slurm", "replay.batch_size=50000", *words])
        return plan_jobs(rest, cluster=cluster)

    no_gpu = "cluster.gpus_per_node=null"
    assert planned() and planned(no_gpu, "cluster.gres=gpu:1")
    assert planned(no_gpu, "cluster.mem_gb=100") and planned(no_gpu, "cluster.mem_gb=0")
    assert planned(no_gpu, "cluster.additional_parameters.mem=100G")
    for cpu in (no_gpu, "framework.gpu=null"):
        with pytest.raises(ArmkitError, match=r"cluster\.mem_gb asks for 34\.4 GB"):
            planned(cpu)
    with pytest.raises(ArmkitError, match="on the GPU"):
        planned("replay.batch_size=4000000")
    with pytest.raises(ArmkitError, match=r"this process may use 16\.0 GB"):
        planned("cluster=local")


def test_a_plug_in_is_judged_by_its_own_networks_even_with_our_settings(monkeypatch):
    def build(config, spec, device, seed, compute):
        computes.append(compute)
        # Reading a weight is impossible on the meta device.
        return torch.nn.Linear(4, config.pose_width).weight[0, 0].item()

    computes, arm = [], methods.find_method("ARM")
    monkeypatch.setitem(methods._loaders(), "MINE", lambda: replace(arm, name="Mine", build=build))
    assert plan_jobs(["method=Mine", "method.pose_width=32000"])
    assert [compute.acts_only for compute in computes] == [True]
    monkeypatch.setattr(limits, "ram_limit", lambda: GB // 10)
    small = ["method=Mine", "replay.capacity=100"]
    for width in (10**7, 10**17):
        with pytest.raises(ArmkitError, match=r"networks need more than the 100\.0 MB"):
            plan_jobs([*small, f"method.pose_width={width}"])


@pytest.mark.parametrize(
    "words",
    [
        "recipe=fast method.qattention_filters=[64,96,128] replay.timesteps=2",
        "recipe=fast method.qattention_filters=[4] method.pose_width=256",
        "method.pose_network=object framework.precision=bf16 replay.batch_size=8 framework.micro_batch=4",
        "recipe=paper method.qattention_filters=[48,64] method.pose_width=2",
        "recipe=paper",
        "recipe=paper method=BC method.qattention_filters=[2] method.pose_width=64 method.crop_shape=[32,32]",
        "recipe=paper method=C2FARM",
        "recipe=fast method=QTE method.voxel_sizes=[24,8] rlbench.cameras=[front,wrist]",
        "recipe=fast method=C2FARM method.rotation_resolution=0.125",
        "recipe=fast",
        "method=SAC",
        "method=TD3 replay.batch_size=8 framework.micro_batch=2",
    ],
)
def test_the_estimate_is_below_what_an_update_holds_and_not_far_below(words, monkeypatch):
    # The hooks below see only their own thread.
    monkeypatch.setattr(Executor, "uses_second_thread", lambda self: False)
    sizes = ["replay.batch_size=2", "replay.capacity=20", "rlbench.camera_resolution=[32,32]"]
    config = compose_config([*sizes, *words.split()])
    spec, camera = config.observation_spec, random_camera(np.random.default_rng(0), 32, 32)
    seen = {"low_dim_state": np.ones(spec.low_dim_size)}
    for name in spec.cameras:
        seen |= camera_elements(name, np.zeros((32, 32, 3), np.uint8), np.ones((32, 32)), camera)
        seen[f"{name}_pixel_coord"] = [0, 0]
    replay = create_replay(config.replay, spec)
    replay.add_episode(Episode([seen] * 2, [[0, 0, 1, 0, 1, 0, 0, 1]], [0.0], timeout=True, demo=True))
    batch = replay.sample_transition_batch()
    agent_spec = AgentSpec(observation=spec, action_min=(-1,) * 8, action_max=(1,) * 8)
    agent = methods.create_agent(config.method, agent_spec, compute=config.framework.compute)
    passes = [{}]

    def keep(tensor):
        if not isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
            passes[-1][tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: passes.append({}) or tensor):
        agent.update(0, batch)
    state = agent.policy_state() | agent.training_state()
    gradients = [value for key, value in state.items() if key.endswith("exp_avg")]
    held = {
        "the batch": sum(value.nbytes for value in (*batch.values(), *agent._prepare(batch).values())),
        "the networks": sum(value.nbytes for value in (*state.values(), *gradients)),
        "activations": max(sum(kept.values()) for kept in passes),
    }
    needs = learner_needs(config, "cpu")
    for part, size in held.items():
        assert size / 2 < needs[part].size <= size, part
    assert may_need_over(config, sum(need.size for need in needs.values()))
