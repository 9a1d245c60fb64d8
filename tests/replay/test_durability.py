"""Kills, interrupts, full disks, damage and second writers."""

import errno
import itertools
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import time
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import torch

from armkit.helpers.errors import ArmkitError
from armkit.helpers.files import write_atomically
from armkit.helpers.observation import ObservationSpec
from armkit.replay.buffers import create_replay
from armkit.replay.config import ReplayConfig
from armkit.replay.storage import FrameStore
from tests.replay.episodes import ListReplay, add_to_both, make_buffer, make_episode

pytestmark = pytest.mark.usefixtures("small_segments")
FORK = multiprocessing.get_context("fork")
CAPACITY = 12


def numbered(number):
    return make_episode(number, demo=number % 5 == 1)


def model_of(count):
    model = ListReplay(ReplayConfig(capacity=CAPACITY))
    for number in range(count):
        model.add(numbered(number))
    return model


def collect(folder, count, acknowledged):
    """Add episodes and save checkpoints as a run does."""
    with make_buffer(folder / "replay", capacity=CAPACITY) as buffer:
        for number in range(count):
            buffer.add_episode(numbered(number))
            acknowledged.value = number + 1
            if number % 4 == 2:
                state = buffer.pin()
                write_atomically(folder / "checkpoint", safetensors.torch.save(state))
                buffer.release_pins([state])


def check_survivors(folder, acknowledged):
    with make_buffer(folder / "replay", capacity=CAPACITY, use_disk=True) as buffer:
        count = buffer.add_count // 4
        assert count in (acknowledged, acknowledged + 1)
        model_of(count).check_holds_exactly(buffer)
        buffer.add_episode(numbered(count))
    with make_buffer(folder / "replay", capacity=CAPACITY) as buffer:
        model_of(count + 1).check_holds_exactly(buffer)
        if (folder / "checkpoint").exists():
            buffer.restore(safetensors.torch.load_file(folder / "checkpoint"))
            assert buffer.add_count // 4 % 4 == 3
            model_of(buffer.add_count // 4).check_holds_exactly(buffer)
    assert not list((folder / "replay").glob("*.partial"))


def fail_from_call(patch, first, fail):
    """From the nth call that changes the disk, `fail` instead. A write first gets half way."""
    calls = itertools.count()

    def wrap(name, real):
        def call(*arguments, **options):
            if next(calls) < first:
                return real(*arguments, **options)
            if name == "pwrite":
                real(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
            return fail(name) or real(*arguments, **options)

        return call

    for name in ("pwrite", "fsync", "replace", "unlink"):
        patch.setattr(os, name, wrap(name, getattr(os, name)))


def test_a_kill_at_every_change_to_the_disk_loses_no_committed_episode(tmp_path, monkeypatch):
    def doomed(folder, call, acknowledged):
        fail_from_call(monkeypatch, call, lambda name: os.kill(os.getpid(), signal.SIGKILL))
        collect(folder, 9, acknowledged)

    for call in itertools.count():
        folder, acknowledged = tmp_path / str(call), FORK.RawValue("i")
        process = FORK.Process(target=doomed, args=(folder, call, acknowledged))
        process.start()
        process.join()
        check_survivors(folder, acknowledged.value)
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, acknowledged.value) == (0, 9)
    assert call > 30


@pytest.mark.parametrize("episodes", [1, 7, 20])
def test_a_running_writer_shuts_out_others_until_it_is_killed(tmp_path, episodes):
    acknowledged = FORK.RawValue("i")
    process = FORK.Process(target=collect, args=(tmp_path, 10**6, acknowledged))
    process.start()
    try:
        while acknowledged.value < episodes and process.is_alive():
            time.sleep(0.001)
        with pytest.raises(ArmkitError, match="open in another run"):
            make_buffer(tmp_path / "replay")
    finally:
        process.kill()
        process.join()
    assert process.exitcode == -signal.SIGKILL
    check_survivors(tmp_path, acknowledged.value)


def add_until_interrupted(buffer, episodes, seconds):
    """Whether the interrupt came: Python drops one that lands in a finalizer."""
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        for episode in episodes[buffer.add_count // 4 :][:30]:
            buffer.add_episode(episode)
            buffer.set_priority(buffer.sample_transition_batch(2)["indices"], [1, 2])
            if buffer.add_count % 16 == 0:
                buffer.release_pins([buffer.pin()])
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        return True
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_stores_an_episode_whole_or_not_at_all(tmp_path, request):
    request.addfinalizer(partial(signal.signal, signal.SIGALRM, signal.getsignal(signal.SIGALRM)))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    rng, episodes, interrupts = random.Random(0), list(map(numbered, range(200))), 0
    for attempt in range(40):
        options = {"capacity": CAPACITY, "prioritisation": bool(attempt % 2)}
        with make_buffer(tmp_path / str(attempt), **options) as buffer:
            for _ in range(5):
                interrupts += add_until_interrupted(buffer, episodes, rng.uniform(0.0005, 0.004))
                assert not buffer._lock.locked()
            buffer.add_episode(episodes[buffer.add_count // 4])
            model, state = model_of(buffer.add_count // 4), buffer.pin()
            model.check_holds_exactly(buffer)
        with make_buffer(tmp_path / str(attempt), **options) as buffer:
            model.check_holds_exactly(buffer)
            buffer.restore(state)
            model.check_holds_exactly(buffer)
    assert interrupts > 100


def test_a_gpu_with_no_room_for_an_episode_changes_nothing(tmp_path, monkeypatch):
    with make_buffer(tmp_path / "replay", capacity=CAPACITY) as buffer:
        buffer.add_episode(numbered(0))
        with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
            patch.setattr(FrameStore, "placed", Mock(side_effect=torch.OutOfMemoryError))
            buffer.add_episode(numbered(7))
        model_of(1).check_holds_exactly(buffer)
        buffer.add_episode(numbered(1))
    check_survivors(tmp_path, 2)


def no_space(name):
    if name != "unlink":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_disk_that_fills_at_any_moment_loses_no_committed_episode(tmp_path):
    for call in itertools.count():
        folder, acknowledged = tmp_path / str(call), SimpleNamespace(value=0)
        with pytest.MonkeyPatch.context() as patch:
            fail_from_call(patch, call, no_space)
            try:
                collect(folder, 9, acknowledged)
                break
            except (ArmkitError, OSError) as error:
                assert "No space left" in str(error)
                # Only the test's own checkpoint may fail without advice.
                assert isinstance(error, ArmkitError) or acknowledged.value % 4 == 3
        check_survivors(folder, acknowledged.value)
    assert call > 30


def test_a_write_that_the_system_cuts_short_can_be_tried_again(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with make_buffer(tmp_path, capacity=CAPACITY) as buffer:
        model = ListReplay(buffer.config)
        add_to_both(buffer, model, [0])
        (segment,) = tmp_path.glob("*.segment")
        size = segment.stat().st_size
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 100, limits[1]))
        try:
            with pytest.raises(ArmkitError, match="Free some space"):
                buffer.add_episode(make_episode(1))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert segment.stat().st_size == size
        model.check_holds_exactly(buffer)
        add_to_both(buffer, model, [1, 2, 3])
    with make_buffer(tmp_path, capacity=CAPACITY) as buffer:
        model.check_holds_exactly(buffer)


@pytest.fixture
def folder(tmp_path):
    collect(tmp_path, 9, SimpleNamespace())
    return tmp_path / "replay"


def test_it_reopens_while_the_disk_is_still_full(folder, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    for name in ("pwrite", "replace"):
        monkeypatch.setattr(os, name, lambda *arguments: no_space("write"))
    with make_buffer(folder, capacity=CAPACITY) as buffer:
        model_of(9).check_holds_exactly(buffer)


def listed_files(folder):
    return [folder / entry["name"] for entry in json.loads((folder / "replay.json").read_text())["segments"]]


def test_any_flipped_bit_or_cut_is_named_and_the_files_are_left_alone(folder):
    rng = np.random.default_rng(0)
    for path in [*listed_files(folder), folder / "replay.json"]:
        whole = path.read_bytes()
        variants = [whole[:size] for size in (0, 10, len(whole) // 2, len(whole) - 1)]
        for at in [*range(24), *rng.integers(len(whole), size=10), len(whole) - 1]:
            variants.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        for variant in variants:
            path.write_bytes(variant)
            with pytest.raises(ArmkitError, match=path.name):
                make_buffer(folder, capacity=CAPACITY)
            assert path.read_bytes() == variant
        path.unlink()
        with pytest.raises(ArmkitError, match=f"{path.name} is missing"):
            make_buffer(folder, capacity=CAPACITY)
        path.write_bytes(whole)
    with make_buffer(folder, capacity=CAPACITY) as buffer:
        model_of(9).check_holds_exactly(buffer)


def test_damage_to_a_snapshot_is_found_before_anything_changes(tmp_path):
    with make_buffer(tmp_path, capacity=CAPACITY) as buffer:
        model = ListReplay(buffer.config)
        add_to_both(buffer, model, [0])
        state = buffer.pin()
        add_to_both(buffer, model, range(1, 10))
        os.truncate(tmp_path / "practice-000000.segment", 500)
        with pytest.raises(
            ArmkitError, match=r"practice-000000\.segment has an episode at byte 0 that is cut"
        ):
            buffer.restore(state)
        model.check_holds_exactly(buffer)


def test_a_newer_format_is_refused(folder):
    manifest = folder / "replay.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    with pytest.raises(ArmkitError, match="format version 2"):
        make_buffer(folder)


def test_other_elements_are_refused(folder):
    with pytest.raises(ArmkitError, match=r"stored: .*front_rgb \|u1 \[3, 5, 7\].*wanted: .*\[3, 8, 8\]"):
        create_replay(ReplayConfig(), ObservationSpec(resolution=(8, 8)), directory=folder)


def test_a_second_writer_in_the_same_process_is_refused_and_does_no_harm(folder):
    with make_buffer(folder, capacity=CAPACITY) as buffer:
        for _ in range(2):
            with pytest.raises(ArmkitError, match="open in another run"):
                make_buffer(folder)
        buffer.add_episode(numbered(9))
    check_survivors(folder.parent, 10)


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "replay").write_text("notes")
    with pytest.raises(ArmkitError, match="writable folder"):
        make_buffer(tmp_path / "replay")
