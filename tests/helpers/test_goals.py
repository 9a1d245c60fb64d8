import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from armkit.envs.config import EnvConfig
from armkit.envs.tasks import find_task, variations_of
from armkit.helpers import goals as module
from armkit.helpers import paraphrases, sentences
from armkit.helpers.errors import ArmkitError
from armkit.helpers.goals import Goals, RefusedGoalError
from tests.helpers import by_words

LEFT, RIGHT = ("touch the left spot", "go left"), ("touch the right spot", "go right")


def demo(descriptions, variation=0, task="touch"):
    return SimpleNamespace(
        task=task, variation=variation, descriptions=descriptions, goal_sentences=lambda: descriptions
    )


def goals_of(encoder, *demos, earlier=None):
    return Goals.of_demos(demos, [1] * len(demos), encoder, earlier)


@pytest.fixture
def words_entail(monkeypatch):
    monkeypatch.setattr(paraphrases, "entailment", by_words.entailment)


@pytest.fixture(scope="module")
def default_models():
    try:
        sentences.load_encoder(EnvConfig.goal_encoder)
        paraphrases.load_entailment_model(paraphrases.DEFAULT_MODEL)
    except ArmkitError as error:
        pytest.skip(str(error))
    yield
    paraphrases.load_entailment_model.cache_clear()


@pytest.fixture
def goals(encoder, words_entail):
    """As a checkpoint gives them back."""
    made = goals_of(encoder, demo(LEFT, 0), demo(RIGHT, 1))
    return Goals.from_document(json.loads(json.dumps(made.document())))


@pytest.fixture
def without_the_extra(monkeypatch):
    def remove():
        monkeypatch.setattr("armkit.helpers.errors.find_spec", lambda name: None)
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


def test_a_new_sentence_is_encoded_once_and_read_as_the_goal_that_it_paraphrases(goals, monkeypatch):
    goals.use_encoder(goals.encoder)
    asked = []
    monkeypatch.setattr(
        module, "embed", lambda name, texts: asked.extend(texts) or sentences.embed(name, texts)
    )
    for _ in range(2):
        assert goals.read("the right spot") == [goals.goals[1]]
        assert goals.read("the left spot") == [goals.goals[0]]
    assert asked == ["the right spot", "the left spot"]


@pytest.mark.parametrize("sentence", ["touch the spot", "do not touch the left spot", "touch the left wall"])
def test_a_sentence_that_asks_for_less_or_more_is_refused_every_time(goals, sentence):
    for _ in range(2):
        with pytest.raises(RefusedGoalError, match=r"nearest taught sentence, 'touch the .*train on demos"):
            goals.code(sentence)


def test_a_paraphrase_of_a_shared_sentence_means_what_that_does(encoder, words_entail):
    goals = goals_of(encoder, demo(("go up", "go left"), 0), demo(("go up", "go right"), 1))
    assert goals.read("go up now") == list(goals.goals)
    goals.keep("go up now", goals.code("go up"))
    assert Goals.from_document(goals.document()).known("go up now") == list(goals.goals)


@pytest.mark.parametrize(
    ("with_near", "with_far", "between", "expected"),
    [(-3, -6, -6, 0), (-3, -4, -6, None), (-3, -4, 6, 0), (-6, -3, -6, None), (-3, 6, -6, 1)],
)
def test_a_doubtful_reading_stands_only_if_it_is_the_nearest_and_has_no_rival(
    monkeypatch, with_near, with_far, between, expected
):
    scores = {"near new": with_near, "far new": with_far, "far near": between}
    monkeypatch.setattr(
        paraphrases, "entailment", lambda pairs: np.array([(scores[" ".join(sorted(p))], -8) for p in pairs])
    )
    assert paraphrases.paraphrased("new", [["near"], ["far"]], {"near": 0.9, "far": 0.88}) == expected


@pytest.mark.parametrize(("contradiction", "expected"), [(-8, 0), (4, None)])
def test_a_doubtful_reading_falls_if_one_of_the_goals_sentences_contradicts_it(
    monkeypatch, contradiction, expected
):
    def doubtful(pairs):
        return np.array([(-2, contradiction if "other" in pair else -8) for pair in pairs])

    monkeypatch.setattr(paraphrases, "entailment", doubtful)
    assert paraphrases.paraphrased("new", [["one", "other"]], {"one": 0.9, "other": 0.8}) == expected


def test_the_work_for_a_sentence_does_not_grow_with_what_was_taught(monkeypatch):
    asked = []
    monkeypatch.setattr(paraphrases, "entailment", lambda p: asked.extend(p) or by_words.entailment(p))
    taught = [[f"goal{goal} way{way}" for way in range(20)] for goal in range(50)]
    assert paraphrases.paraphrased("stop", taught, {each: 0.5 for goal in taught for each in goal}) is None
    assert len(asked) <= 24


def test_sentences_that_an_earlier_release_guessed_in_practice_are_read_anew(goals, encoder):
    document = goals.document() | {"practised": {"never go left": 0, "the left spot": 0}}
    del document["paraphrases"]
    released = Goals.from_document(document)
    later = goals_of(encoder, demo(("never go left",), 0), demo(LEFT, 1), earlier=released)
    assert later.goals[0].code != later.goals[1].code
    assert released.read("the left spot") == [goals.goals[0]]
    with pytest.raises(RefusedGoalError):
        released.read("never go left")


def test_without_an_entailment_model_only_new_sentences_are_refused(encoder, monkeypatch, tmp_path):
    goals = goals_of(encoder, demo(LEFT, 0), demo(RIGHT, 1))
    for folder, cause in ((tmp_path / "gone", "is missing"), (encoder, "no label 'entailment'")):
        monkeypatch.setenv("ARMKIT_ENTAILMENT_MODEL", str(folder))
        assert goals.read("Go left.") == [goals.goals[0]]
        with pytest.raises(ArmkitError, match=f"not among.*{cause}.*ARMKIT_ENTAILMENT_MODEL"):
            goals.read("go left now")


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


def test_a_new_goal_never_gets_the_code_of_one_that_is_kept(goals, encoder):
    later = goals_of(encoder, demo(("the top drawer",), 0), demo(LEFT, 1), earlier=goals)
    assert np.linalg.norm(later.code("the top drawer") - later.code(LEFT[0])) > 3


def test_the_default_models_take_a_paraphrase_and_refuse_an_opposite(default_models, caplog):
    drawers = variations_of(find_task("open_drawer"))
    goals = goals_of(EnvConfig.goal_encoder, *(demo(each.descriptions, i) for i, each in enumerate(drawers)))
    assert goals.read("get the lowest drawer open") == [goals.goals[3]]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    with pytest.raises(RefusedGoalError, match="nearest taught sentence, 'open the top drawer'"):
        goals.read("push the top drawer in")
    with pytest.raises(RefusedGoalError):
        goals.read("push in the bottom drawer")


def test_the_default_models_read_a_tasks_name_as_a_command(default_models):
    goals = goals_of(EnvConfig.goal_encoder, demo(("door open",)))
    assert goals.read("open the door") == list(goals.goals)


def test_the_default_models_tell_exchanged_roles_from_a_mere_change_of_order(default_models):
    goals = goals_of(EnvConfig.goal_encoder, demo(("take the lid off the saucepan", "open the pot")))
    assert goals.read("off the saucepan, take the lid") == list(goals.goals)
    with pytest.raises(RefusedGoalError):
        goals.read("take the saucepan off the lid")
