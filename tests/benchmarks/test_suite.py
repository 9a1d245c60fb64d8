import pytest
from scipy.stats import ttest_rel

from armkit.conf.compose import compose_config
from benchmarks import experiments


def test_each_variant_is_a_valid_config_of_its_own():
    assert len({compose_config(settings.split()) for settings in experiments.VARIANTS.values()}) == len(
        experiments.VARIANTS
    )


def test_a_lead_has_students_interval_over_paired_runs():
    first, second = [0.9, 0.5, 1.0, 0.7], [0.8, 0.55, 0.7, 0.6]
    gap, interval = experiments.lead(first, second)
    assert [gap, *interval] == pytest.approx([0.1125, *ttest_rel(first, second).confidence_interval()])


def test_the_figures_tell_the_worst_run_from_the_worst_task_and_average_what_each_task_has(tmp_path):
    runs = experiments._runs(("reach_target", "pick_and_lift"), ("ARM",), demos=10, seeds=2)
    for run, rate in zip(runs, [0.5, 0.6, 1.0, 0.7], strict=True):
        missed = f"perturbed,{rate / 2},miss\n" * (run.task != "reach_target")
        run.table(tmp_path).write_text(f"stage,success_rate,under\ntest,{rate},\n{missed}")
    expected = {"mean": 0.7, "worst run": 0.5, "worst task": 0.65, "under miss": 0.325}
    assert experiments.figures(runs, tmp_path) == {"ARM": pytest.approx(expected)}


def test_one_bad_seed_misses_the_headline_target():
    targets = experiments.targets("headline", {"ARM": {"mean": 0.95, "worst run": 0.69}})
    assert [target["name"] for target in targets if not target["met"]] == ["headline: ARM, worst run"]
