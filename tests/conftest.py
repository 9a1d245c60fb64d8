import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from armkit.cli import main

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def check_data():
    """Real RLBench demos and published ARM outputs, whose licences keep them out of the project."""
    default = ROOT.parent / "shared" / "data"
    path = Path(os.environ.get("ARMKIT_CHECK_DATA", default))
    if not path.is_dir():
        pytest.skip("no check data: set ARMKIT_CHECK_DATA")
    return path


@pytest.fixture(scope="session")
def recorded_demos(tmp_path_factory):
    """Two small demos of reach_target."""
    out = tmp_path_factory.mktemp("demos")
    options = ["--episodes", "2", "--cameras", "front", "--resolution", "32", "32"]
    assert main(["demos", "generate", "--task", "reach_target", "--out", str(out), *options]) == 0
    return out


@pytest.fixture(scope="session")
def tiny():
    """Overrides for a run of a few updates."""
    return [
        "rlbench.task=reach_target",
        "rlbench.demos=2",
        "rlbench.camera_resolution=[32,32]",
        "rlbench.episode_length=3",
        "replay.batch_size=4",
        "replay.capacity=100",
        "framework.training_iterations=4",
        "framework.demo_iterations=2",
        "framework.replay_ratio=4",
        "framework.log_freq=2",
        "framework.eval_freq=2",
        "framework.eval_episodes=1",
        "framework.test_episodes=2",
        "framework.videos=0",
        "framework.tensorboard_logging=false",
        "framework.workers=inline",
        "framework.gpu=null",
        "framework.threads=1",
    ]


@pytest.fixture
def run_python(tmp_path):
    """Run the checkout's code in a new interpreter, in `tmp_path`, with some packages unimportable."""

    def run(*arguments, without=()):
        blockers = tmp_path / "-".join(["without", *without])
        blockers.mkdir(exist_ok=True)
        (blockers / "sitecustomize.py").write_text(
            f"import sys; sys.modules.update(dict.fromkeys({without}))"
        )
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(blockers), str(ROOT)]),
            "ARMKIT_CACHE": str(tmp_path / "cache"),
        }
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.fixture(scope="session")
def make_encoder(tmp_path_factory):
    """Writes a sentence encoder that needs no download: it adds up a random vector for each letter."""

    def make(seed):
        import torch
        from transformers import BertConfig, BertModel, BertTokenizer

        pieces = [
            prefix + letter for prefix in ("", "##") for letter in "abcdefghijklmnopqrstuvwxyz0123456789"
        ]
        words = "left right spot touch the top bottom drawer".split()  # noqa: SIM905
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *words]
        folder = tmp_path_factory.mktemp("encoder")
        BertTokenizer({piece: i for i, piece in enumerate(vocabulary)}, model_max_length=128).save_pretrained(
            folder
        )
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            sizes = {"hidden_size": 64, "num_hidden_layers": 0, "num_attention_heads": 1}
            model = BertModel(BertConfig(vocab_size=len(vocabulary), max_position_embeddings=128, **sizes))
        for table in (model.embeddings.position_embeddings, model.embeddings.token_type_embeddings):
            table.weight.data.zero_()
        model.save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def encoder(make_encoder):
    return make_encoder(0)
