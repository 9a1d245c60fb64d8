import pytest

from benchmarks.human_demos import Style, measure


@pytest.mark.parametrize("task", ["push_button", "put_rubbish_in_bin", "stack_wine"])
def test_the_keypoints_of_an_expert_that_moves_like_a_person_solve_its_task(task):
    figures = measure(task, episodes=2, seed=3, style=Style(), overrides=[])
    assert figures["solved"] == figures["episodes"] == 2
    assert figures["largest_ratio"] <= 2
