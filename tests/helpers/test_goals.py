import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from armkit.envs.config import EnvConfig
from armkit.envs.tasks import find_task, variations_of
from armkit.helpers import goals as module
from armkit.helpers import sentences
from armkit.helpers.errors import ArmkitError
from armkit.helpers.goals import Goals

LEFT, RIGHT = ("touch the left spot", "go left"), ("touch the right spot", "go right")


def demo(descriptions, variation=0, task="touch"):
    return SimpleNamespace(
        task=task, variation=variation, descriptions=descriptions, _goal_sentences=lambda: descriptions
    )


def goals_of(encoder, *demos, earlier=None):
    return Goals.of_demos(demos, [1] * len(demos), encoder, earlier)


@pytest.fixture
def goals(encoder):
    """As a checkpoint gives them back."""
    made = goals_of(encoder, demo(LEFT, 0), demo(RIGHT, 1))
    return Goals.from_document(json.loads(json.dumps(made.document())))


@pytest.fixture
def without_the_extra(monkeypatch):
    def remove():
        monkeypatch.setattr(sentences, "find_spec", lambda name: None)
        monkeypatch.setattr(sentences, "load_encoder", sentences.load_encoder.__wrapped__)

    return remove


@pytest.mark.parametrize(
    ("demos", "expected"),
    [
        ([demo(LEFT), demo(RIGHT), demo(LEFT[::-1])], [LEFT, RIGHT]),
        ([demo(LEFT[:1], 1), demo(RIGHT, 2), demo(LEFT[1:], 1)], [LEFT, RIGHT]),
        # Here the variation is about something else than the goal.
        ([demo(LEFT, 1), demo(RIGHT, 1), demo(LEFT, 2)], [LEFT, RIGHT, LEFT]),
    ],
)
def test_which_demos_show_one_goal(encoder, demos, expected):
    made = goals_of(encoder, *demos)
    assert [goal.sentences for goal in made.goals] == expected
    assert np.linalg.norm(made.code(LEFT[0]) - made.code(RIGHT[0])) > 3


def test_a_goals_sentences_have_one_code_in_any_spelling_and_need_no_encoder(goals, without_the_extra):
    without_the_extra()
    for sentence in (*LEFT, "  Touch the\tLEFT spot.\n"):
        assert goals.code(sentence).tolist() == pytest.approx(goals.goals[0].code)
    with pytest.raises(
        ArmkitError, match=r"'left, please' is not among.*'touch the left spot'.*armkit\[language\]"
    ):
        goals.code("left, please")


def test_a_new_sentence_is_encoded_once_and_read_as_the_goal_that_it_resembles(goals, monkeypatch):
    goals.use_encoder(goals.encoder)
    asked = []
    monkeypatch.setattr(
        module, "embed", lambda name, texts: asked.extend(texts) or sentences.embed(name, texts)
    )
    for _ in range(2):
        assert goals.read("the right spot") == [goals.goals[1]]
        assert goals.read("the left spot") == [goals.goals[0]]
    assert asked == ["the right spot", "the left spot"]


def test_only_practised_sentences_are_saved_with_the_demos(goals, without_the_extra):
    goals.read("the right spot")
    goals.keep("the left spot", goals.code(LEFT[0]))
    without_the_extra()
    again = Goals.from_document(goals.document())
    assert again.known("the left spot") == [goals.goals[0]] and not again.known("the right spot")


@pytest.mark.parametrize(
    ("sentence", "cause"),
    [
        *((empty, "is empty") for empty in ("", " \n", "?!", "🤖")),
        *((other, "one sentence, as text") for other in (b"go left", ["go left"], 3)),
        ("go \udce9", "not text"),
        ("left " * 300, "1,000 characters"),
        ("left " * 150, "reads 128 tokens"),
        ("左へ", "knows none of the words"),
    ],
)
def test_what_cannot_be_read_is_refused(goals, sentence, cause):
    with pytest.raises(ArmkitError, match=cause):
        goals.code(sentence)


def test_a_copy_of_the_encoder_is_taken_and_another_refused(goals, make_encoder, tmp_path):
    other = make_encoder(1)
    with pytest.raises(ArmkitError, match=f"made with the encoder {goals.encoder}. {other} is another"):
        goals.use_encoder(other)
    goals.use_encoder(str(shutil.copytree(goals.encoder, tmp_path / "copy")))
    assert goals.read("the left spot") == [goals.goals[0]]
    replaced = Goals.from_document(goals.document() | {"encoder": other})
    with pytest.raises(ArmkitError, match="has changed since"):
        replaced.code("the right spot")


def test_a_folder_that_holds_no_encoder_is_named(tmp_path):
    for folder, cause in ((tmp_path, "Cannot load the sentence encoder"), (tmp_path / "gone", "is missing")):
        with pytest.raises(ArmkitError, match=cause):
            sentences.embed(str(folder), ["go left"])


def test_a_goal_keeps_its_code_in_a_run_that_starts_from_its_weights(goals, encoder):
    later = goals_of(encoder, demo(("the top drawer",), 0), demo(RIGHT[1:], 1), demo(LEFT, 2), earlier=goals)
    assert [goal.code for goal in later.goals[1:]] == [goal.code for goal in goals.goals[::-1]]


def test_the_default_encoder_tells_drawers_apart_and_warns_where_it_cannot(caplog):
    try:
        sentences.load_encoder(EnvConfig.goal_encoder)
    except ArmkitError as error:
        pytest.skip(str(error))
    drawers = variations_of(find_task("open_drawer"))[1:]
    goals = goals_of(EnvConfig.goal_encoder, *(demo(each.descriptions, i) for i, each in enumerate(drawers)))
    for index, word in enumerate(("top", "middle", "bottom")):
        assert goals.read(f"grip the {word} handle and pull the {word} drawer open") == [goals.goals[index]]
    assert "The goal" not in caplog.text
    goals.read("make me a sandwich")
    assert (
        "'make me a sandwich' is far from every sentence that the policy knows. The nearest is '"
        in caplog.text
    )
    goals.read("open a drawer")
    assert "'open a drawer' is taken to mean" in caplog.text and "also near to" in caplog.text
