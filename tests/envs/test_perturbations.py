import pytest

from armkit.envs.perturbations import FACTORS, VISUAL_FACTORS, read_conditions
from armkit.helpers.errors import ArmkitError


@pytest.mark.parametrize(
    ("words", "conditions"),
    [
        (["light,miss"], [("light",), ("miss",)]),
        (["Light", " MISS , light,"], [("light",), ("miss",)]),
        (["miss + light, light+miss"], [("light", "miss")]),
        (["each"], [(factor,) for factor in FACTORS]),
        (["all,depth"], [FACTORS, ("depth",)]),
    ],
)
def test_commas_part_conditions_and_a_plus_joins_factors(words, conditions):
    assert read_conditions(words, "task", FACTORS) == conditions


def test_each_and_all_take_only_what_the_task_has():
    assert read_conditions(["each,all"], "reach", VISUAL_FACTORS) == [
        *((each,) for each in VISUAL_FACTORS),
        VISUAL_FACTORS,
    ]


@pytest.mark.parametrize(
    ("word", "message"),
    [("ligth", "Did you mean 'light'"), ("light+slip", "reach has no slip"), (",", "needs each, all")],
)
def test_a_wrong_factor_is_named(word, message):
    with pytest.raises(ArmkitError, match=message):
        read_conditions([word], "reach", VISUAL_FACTORS)
