import torch

from armkit.agents.common.noise import with_gumbel_noise


def test_the_best_perturbed_value_is_a_draw_from_the_softmax():
    q = torch.tensor([0.0, 0.1, 0.3])
    best = with_gumbel_noise(q.expand(20_000, 3), 0.2, torch.Generator().manual_seed(0)).argmax(1)
    torch.testing.assert_close(best.bincount() / len(best), (q / 0.2).softmax(0), atol=0.01, rtol=0)


def test_values_are_untouched_without_a_generator_or_a_temperature():
    q = torch.tensor([0.0, 0.1, 0.3])
    assert torch.equal(with_gumbel_noise(q, 0.2, None), q)
    assert torch.equal(with_gumbel_noise(q, 0.0, torch.Generator()), q)
