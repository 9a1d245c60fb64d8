"""Against the real client in its offline mode, and against stand-ins that fail."""

import json
import struct
import sys
import threading
from unittest.mock import MagicMock

import pytest

from armkit.runners.train import wandb_log
from tests.runners.toy import outcome, read_rows

pytest.importorskip("wandb")
BLOCK = 2**15


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in ("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.delenv("WANDB_PROJECT", raising=False)
    import wandb

    yield
    wandb.teardown()


def records(path):
    """What `wandb sync` would upload. The file is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        at += -at % BLOCK if -at % BLOCK < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def sessions(run):
    return [list(records(path)) for path in sorted(run.glob("wandb/offline-run-*/*.wandb"))]


def identity(session):
    return next(record.run for record in session if record.HasField("run"))


def test_it_gets_config_metrics_pictures_and_videos_and_a_resumed_run_is_the_same_run(run_toy, finished):
    run = run_toy(wandb_logging=True, wandb_project="lab", videos=1)
    assert outcome(run) == outcome(finished) and not (finished / "wandb").exists()
    (first,) = sessions(run)
    assert identity(first).project == "lab"
    assert values(identity(first).config.update)["rlbench"]["task"] == "reach_target"
    rows = [values(record.history.item) for record in first if record.HasField("history")]
    for file, ours, theirs in (("train.csv", "actor/loss", ""), ("eval.csv", "success_rate", "eval/")):
        sent = [(row["update"], row[theirs + ours]) for row in rows if theirs + ours in row]
        assert sent == [(int(row["update"]), float(row[ours])) for row in read_rows(run / file)]
    summary = values(item for record in first for item in record.summary.update)
    assert summary["test/success_rate"] == json.loads((run / "result.json").read_text())["success_rate"]
    assert list(run.glob("wandb/offline-run-*/files/media/images/attention/*.png"))
    assert list(run.glob("wandb/offline-run-*/files/media/videos/test/*.mp4"))

    run_toy(wandb_logging=True, resume=True, training_iterations=14)
    other = run_toy(wandb_logging=True, training_iterations=2, test_episodes=0)
    before, after, another = (identity(each).run_id for each in sessions(run) + sessions(other))
    assert before == after != another


@pytest.mark.parametrize("where", ["init", "log", "finish", "hang"])
def test_a_failure_there_changes_nothing_here(run_toy, finished, monkeypatch, where):
    broken, released = MagicMock(), threading.Event()
    call = broken.init if where in ("init", "hang") else getattr(broken.init.return_value, where)
    call.side_effect = (lambda **_: released.wait()) if where == "hang" else ConnectionError("no route")
    monkeypatch.setitem(sys.modules, "wandb", broken)
    monkeypatch.setattr(wandb_log, "UPLOAD_SECONDS", -14.9 if where == "hang" else 60)
    run = run_toy(wandb_logging=True)
    log = (run / "train.log").read_text()
    released.set()
    assert outcome(run) == outcome(finished)
    assert log.count("does not answer" if where == "hang" else "goes on without it: no route") == 1


def test_the_missing_extra_is_named_before_any_work(armkit, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert "armkit[wandb]" in armkit("train", "framework.wandb_logging=true", "--dry-run", status=2).err


def test_long_names_fit_and_distinct_experiments_keep_distinct_groups(configure, tmp_path):
    sent = []
    for label in ("short", "é" * 100 + "a", "é" * 100 + "b", "x" * 200):
        for seed in ("seed0", "seed1"):
            log, wandb = wandb_log.WandbLog.__new__(wandb_log.WandbLog), MagicMock()
            log._folder, log._config = tmp_path / label / seed, configure()
            wandb.init.return_value.offline = False
            log._open(wandb)
            sent.append((wandb.init.call_args.kwargs["group"], wandb.init.call_args.kwargs["name"]))
    groups, names = zip(*sent, strict=True)
    assert sent[0] == ("reach_target/short", "reach_target/short/seed0")
    assert max(len(text.encode()) for text in groups + names) == 128
    assert (len(set(groups)), len(set(names))) == (4, 8)


@pytest.mark.parametrize("project", ["team/lab", "p" * 129])
def test_a_project_that_the_client_refuses_is_refused_before_any_work(armkit, project):
    import wandb

    with pytest.raises(wandb.errors.UsageError):
        wandb.Settings(project=project)
    words = ["framework.wandb_logging=true", f"framework.wandb_project={project}"]
    assert "framework.wandb_project" in armkit("train", *words, "--dry-run", status=2).err
