"""Whatever befalls a run's file, each command gives the right result or names that file."""

import random
import shutil

import pytest

import armkit as api
from armkit.cli import main
from armkit.helpers.errors import ArmkitError
from armkit.runners.policy.checkpoints import Checkpoints
from armkit.runners.report.charts import Chart
from armkit.runners.train import validation
from tests.runners.toy import contents, outcome, read_rows

SMALL = [
    "method.qattention_filters=[2,2]",
    "method.pose_width=2",
    "rlbench.camera_resolution=[16,16]",
    "rlbench.episode_length=2",
    "framework.save_freq=2",
    "framework.test_episodes=1",
    "framework.videos=1",
    "framework.tensorboard_logging=true",
]


def zero_half(path, rng):
    data = path.read_bytes()
    half, start = (len(data) + 1) // 2, rng.choice([0, len(data) // 4, len(data) // 2])
    path.write_bytes(data[:start] + bytes(half) + data[start + half :])


def cut(path, rng):
    data = path.read_bytes()
    path.write_bytes(data[: rng.randrange(len(data) // 2 + 1)])


def flip_a_bit(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


def remove(path, rng):
    path.unlink()


@pytest.fixture(scope="module")
def small_run(tiny, recorded_demos, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("runs")
    return api.train([*tiny, *SMALL, f"rlbench.demo_path={recorded_demos}", f"framework.logdir={logdir}"])


@pytest.mark.parametrize("harm", [remove, zero_half, cut, flip_a_bit])
def test_each_file_in_turn(small_run, tmp_path, capsys, caplog, monkeypatch, harm):
    monkeypatch.setattr(Chart, "svg", lambda _: b"")  # Drawing is most of a report's time.
    run, rng = tmp_path / "run", random.Random(0)

    def results():
        """For each command, its result and all that it said."""
        longer = ["framework.resume=true", "framework.training_iterations=6"]
        for words in (
            ["report", run, "--csv", "--out", tmp_path / "report.html"],
            ["eval", run, "--episodes", 1, "--json"],
            ["train", "--config", run, *longer],
        ):
            caplog.clear()
            status, printed = main(list(map(str, words))), capsys.readouterr()
            assert status in (0, 2) and "Traceback" not in printed.err
            resumed = words[0] == "train" and status == 0 and outcome(run)
            yield (status, printed.out, resumed), printed.err + caplog.text

    shutil.copytree(small_run, run, symlinks=True)
    right = [result for result, _ in results()]
    assert [status for status, *_ in right] == [0, 0, 0]
    names = [path.relative_to(small_run) for path in sorted(small_run.rglob("*")) if path.is_file()]
    if harm is flip_a_bit:
        # One wrong digit can be found only in a file that has a checksum.
        checked = ("checkpoints", "replay", "selection.json")
        names = [name for name in names if name.parts[0] in checked and name.name != "lock"]
    assert len(names) > 12
    for name in names:
        shutil.rmtree(run)
        shutil.copytree(small_run, run, symlinks=True)
        harm(run / name, rng)
        for expected, (result, said) in zip(right, results(), strict=True):
            assert result == expected or str(run / name) in said, f"{name}: {said}"


@pytest.mark.parametrize("name", ["policy.safetensors", "policy.json"])
def test_the_two_files_that_act_are_checked_wherever_they_go(finished, tmp_path, name):
    for file in (finished / "checkpoints" / "last").glob("policy.*"):
        shutil.copy(file, tmp_path)
    text = (tmp_path / "policy.json").read_text()
    (tmp_path / "policy.json").write_bytes(text.replace("\n", "\r\n").encode())
    api.load_policy(tmp_path)
    data = (tmp_path / name).read_bytes()
    half = len(data) // 2
    wrong = data.replace(b"1.6", b"1.7") if name == "policy.json" else data[:-half] + bytes(half)
    (tmp_path / name).write_bytes(wrong)
    with pytest.raises(ArmkitError, match=rf"{name} is damaged \(it fails its checksum\)"):
        api.load_policy(tmp_path)


@pytest.mark.parametrize(("damaged", "resumed"), [([12], 9), ([9, 12], 8)])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(run_toy, damaged, resumed):
    # Small enough to evict, so that the earlier snapshots hold episodes that the latest does not.
    settings = {"keep_checkpoints": 3, "replay.capacity": 6, "replay.prioritisation": True}
    run = run_toy(**settings)
    right = outcome(run)
    for update in damaged:
        zero_half(Checkpoints(run).path(update) / "policy.safetensors", random.Random(0))
    kept = contents(Checkpoints(run).path(12))
    assert outcome(run_toy(resume=True, **settings)) == right
    log = (run / "train.log").read_text()
    assert "12/policy.safetensors is damaged" in log and f"Resuming from update {resumed}" in log
    assert contents(run / "checkpoints" / "12.damaged") == kept


def test_a_damaged_best_checkpoint_gives_way_to_the_next_best(run_toy, monkeypatch):
    scores = iter([0.9, 0.1, 0.1, 0.2])
    monkeypatch.setattr(
        validation, "rates", lambda _: {"success_rate": next(scores), "invalid_action_rate": 0}
    )
    run = run_toy(training_iterations=10)
    assert (run / "checkpoints" / "best").resolve().name == "4"
    zero_half(run / "checkpoints" / "4" / "policy.safetensors", random.Random(0))
    run_toy(resume=True)
    assert "4/policy.safetensors is damaged" in (run / "train.log").read_text()
    assert (
        "checkpoints/12" in (run / "result.json").read_text() and (run / "checkpoints" / "4.damaged").is_dir()
    )


def test_a_damaged_replay_is_kept_when_another_is_filled(run_toy):
    run = run_toy(training_iterations=4)
    zero_half(next(run.glob("replay/practice-*")), random.Random(0))
    before = contents(run / "replay")
    assert Checkpoints(run_toy(resume=True, refill_replay=True)).updates()[-1] == 12
    assert contents(run / "replay.damaged") == before


def test_notes_in_a_log_are_kept_and_an_untouched_log_is_not_copied(run_toy):
    run = run_toy(training_iterations=4)
    run_toy(resume=True, training_iterations=6)
    assert not list(run.glob("*.edited"))
    noted = (run / "train.csv").read_text().replace("\n", ",odd\n")
    (run / "train.csv").write_text(noted)
    run_toy(resume=True, training_iterations=8)
    assert (run / "train.csv.edited").read_text() == noted and len(read_rows(run / "train.csv")) == 4


def test_a_run_with_no_whole_checkpoint_is_refused_and_not_begun_again(run_toy):
    run = run_toy(training_iterations=2)
    (run / "checkpoints" / "2" / "training.safetensors").write_bytes(b"")
    before = contents(run / "checkpoints"), contents(run / "replay")
    with pytest.raises(ArmkitError, match=r"training.safetensors is damaged.*no whole checkpoint"):
        run_toy(resume=True)
    assert (contents(run / "checkpoints"), contents(run / "replay")) == before


def test_a_config_that_is_cut_anywhere_is_never_taken_for_the_runs(small_run, tmp_path, armkit):
    config = shutil.copytree(small_run, tmp_path / "run", symlinks=True) / "config.yaml"
    text = config.read_text()
    for size in [*range(0, len(text) - 10, 97), len(text) - 3]:
        config.write_text(text[:size])
        assert str(config) in armkit("train", "--config", config, "--dry-run", status=2).err


def test_lost_scores_are_made_again_or_taken_from_the_log(run_toy):
    settings = {"eval_freq": 2, "keep_checkpoints": 1}
    run = run_toy(**settings)
    right = outcome(run)
    (run / "selection.json").unlink()
    run_toy(resume=True, **settings)
    rows = sorted(outcome(run)["eval.csv"], key=lambda row: int(row["update"]))
    assert rows == right["eval.csv"] and len(rows) > len(Checkpoints(run).updates())


def test_a_log_that_a_spreadsheet_saved_again_just_works(run_toy, finished, armkit, tmp_path):
    run = run_toy(training_iterations=8)
    report = ["report", run, "--csv", "--out", tmp_path / "report.html"]
    right = armkit(*report).out
    for path in (run / "train.csv", run / "eval.csv"):
        text = path.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n").strip()
        path.write_bytes(f"My run;;\r\n{text}".encode("utf-8-sig"))
    assert armkit(*report).out == right
    assert outcome(run_toy(resume=True)) == outcome(finished)


def test_a_log_that_cannot_be_read_is_kept_and_does_not_stop_the_run(run_toy):
    run = run_toy(training_iterations=2)
    (run / "train.csv").write_text("my notes")
    run_toy(resume=True, training_iterations=4)
    assert [row["update"] for row in read_rows(run / "train.csv")] == ["4"]
    assert (run / "train.csv.damaged").read_text() == "my notes"
