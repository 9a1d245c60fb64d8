import pytest
from scipy.stats import ttest_rel

from armkit.conf.compose import compose_config
from benchmarks import experiments


def test_each_variant_is_a_valid_config_of_its_own():
    assert len({compose_config(settings.split()) for settings in experiments.VARIANTS.values()}) == len(
        experiments.VARIANTS
    )


def test_runs_with_the_object_networks_have_them_unless_their_variant_says_otherwise():
    def networks(variant):
        run = experiments.Run("reach_target", variant, 3, 0, object_networks=True)
        return compose_config(run.settings).method.pose_network

    assert [networks(variant) for variant in ("ARM", "BC", "conv_actor")] == ["object", "object", "conv"]


def test_a_lead_pairs_seeds_and_allows_for_the_scenes():
    runs = experiments._runs(("reach_target", "pick_and_lift"), ("ARM",), demos=10, seeds=3)
    first = dict(zip(runs, [0.9, 0.5, 1.0, 0.7, 0.8, 0.8], strict=True))
    second = dict(zip(runs, [0.8, 0.5, 0.7, 0.6, 0.7, 0.7], strict=True))
    over_seeds = ttest_rel([0.7, 0.85, 0.8], [0.65, 0.65, 0.7]).confidence_interval()
    gap, interval = experiments.lead(first, second, 10**12)
    assert [gap, *interval] == pytest.approx([0.35 / 3, *over_seeds], abs=1e-5)
    low, high = experiments.lead(first, second, 100)[1]
    assert low < over_seeds.low - 0.03 and high > over_seeds.high + 0.03


def test_the_figures_tell_the_worst_run_from_the_worst_task_and_average_what_each_task_has(tmp_path):
    runs = experiments._runs(("reach_target", "pick_and_lift"), ("ARM",), demos=10, seeds=2)
    for run, rate in zip(runs, [0.5, 0.6, 1.0, 0.7], strict=True):
        missed = f"perturbed,{rate / 2},miss,100\n" * (run.task != "reach_target")
        run.table(tmp_path).write_text(f"stage,success_rate,under,episodes\ntest,{rate},,100\n{missed}")
    expected = {"mean": 0.7, "worst run": 0.5, "worst task": 0.65, "under miss": 0.325}
    found = experiments.figures(runs, tmp_path)
    assert found["ARM"].pop("interval of the mean") == [0, 1]
    assert found == {"ARM": pytest.approx(expected)}


def test_one_bad_seed_misses_the_headline_target():
    targets = experiments.targets("headline", {"ARM": {"mean": 0.95, "worst run": 0.69}})
    assert [target["name"] for target in targets if not target["met"]] == ["headline: ARM, worst run"]
