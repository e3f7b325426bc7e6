import torch
from torchao.quantization.pt2e import HistogramObserver


def test_the_hurried_observer_chooses_torchaos_own_range():
    search = HistogramObserver._non_linear_param_search
    for size in (30, 1000, 50_000):
        for values in (torch.randn(size), torch.randn(size).relu(), torch.randn(size) ** 5):
            (observer := HistogramObserver())(values)
            assert search(observer) == search.__wrapped__(observer)
