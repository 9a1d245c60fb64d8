import pytest

from armkit.conf.compose import compose_config
from benchmarks import experiments


def test_each_variant_is_a_valid_config_of_its_own():
    assert len({compose_config(settings.split()) for settings in experiments.VARIANTS.values()}) == len(
        experiments.VARIANTS
    )


def test_a_lead_has_newcombes_interval():
    # Pooled, this is 56 of 70 against 48 of 80.
    gap, interval = experiments.lead([(30, 40), (26, 30)], [(48, 80)])
    assert [gap, *interval] == pytest.approx([0.2, 0.0524, 0.3339], abs=1e-4)


def test_one_bad_seed_misses_the_headline_target():
    tests = dict.fromkeys(experiments.EXPERIMENTS["headline"], (100, 100))
    tests[experiments.Run("reach_target", "ARM", 10, 1)] = (69, 100)
    missed = [target["name"] for target in experiments.targets("headline", tests) if not target["met"]]
    assert missed == ["headline: worst seed of reach_target"]
