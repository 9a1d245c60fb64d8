import pickle

import pytest

import armkit
from armkit.helpers.demos.layout import DESCRIPTIONS_FILE
from tests.envs.bench import Bench, guide


@pytest.fixture
def episode(tmp_path):
    return armkit.write_demo(
        tmp_path, guide(Bench(), 0)[:2], task="touch", descriptions=["touch it", " ", "go"]
    )


def opened(episode):
    return armkit.load_demos(episode)[0]


def test_they_are_read_from_the_episode_or_else_from_its_variation(episode):
    (episode.parents[1] / DESCRIPTIONS_FILE).write_bytes(pickle.dumps("press  it\n"))
    assert opened(episode).descriptions == ("touch it", "go")
    (episode / DESCRIPTIONS_FILE).unlink()
    assert opened(episode).descriptions == ("press it",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is missing"),
        (b"", "is empty"),
        (b"touch it", "not a pickle"),
        (pickle.dumps([]), "sentences, not 0"),
        (pickle.dumps([["touch it"]]), "as text"),
        (pickle.dumps({"front_rgb": 0}), "no list of sentences"),
    ],
)
def test_a_bad_file_gives_none_and_matters_only_with_goals(episode, content, cause):
    file = episode / DESCRIPTIONS_FILE
    file.unlink() if content is None else file.write_bytes(content)
    demo = opened(episode)
    assert demo.descriptions == ()
    with pytest.raises(armkit.ArmkitError, match=f"{file}.*{cause}.*descriptions= to write_demo"):
        demo.goal_sentences()


def test_real_demos(check_data):
    top = armkit.load_demos(check_data / "rlbench-drawers")[0]
    assert len(top.descriptions) == 3 and all("top" in sentence for sentence in top.descriptions)
    assert armkit.load_demos(check_data / "rlbench/upstream")[0].descriptions == ()
