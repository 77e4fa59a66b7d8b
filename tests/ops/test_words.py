import numpy as np
import torch

from ccm_gpu.ops.setia.words import kmeans, nearest_words, to_bytes


def test_words_equal_integer_arithmetic(back_end):
    rng = np.random.default_rng(0)
    for length in (3, 36, 129, 400):
        descriptors, centres = rng.integers(0, 256, (2, 500, length)), rng.integers(0, 256, (20, length))
        centres[7] = centres[3]
        expected = ((descriptors[:, :, None] - centres) ** 2).sum(-1).argmin(-1)
        ours = nearest_words(*(torch.tensor(x, dtype=torch.uint8, device=back_end) for x in (descriptors, centres)))
        np.testing.assert_array_equal(ours.cpu(), expected)


def test_bytes_are_the_nearest_levels_and_ties_go_to_the_even_one(back_end):
    values = torch.cat([torch.arange(511) / 510, torch.rand(1000, generator=torch.Generator().manual_seed(0))])
    assert to_bytes(values.to(back_end)).tolist() == [round(float(value)) for value in values * 255]


def test_kmeans_uses_every_sample(device):
    samples = torch.tensor(np.random.default_rng(0).normal(size=(18_000, 4)), device=device).float()
    torch.testing.assert_close(kmeans(samples, 1, seed=0)[0], samples.mean(0), atol=1e-4, rtol=0)


def test_kmeans_copes_with_fewer_samples_than_clusters():
    assert kmeans(torch.ones(2, 3), 5, seed=0).tolist() == [[1, 1, 1]] * 5
    assert kmeans(torch.ones(0, 3), 5, seed=0).shape == (5, 3)


def test_kmeans_takes_no_gpu_where_faiss_sees_several(monkeypatch):
    monkeypatch.setattr("torch.Tensor.is_cuda", True)
    for module in ("faiss", "faiss.extra_wrappers"):
        monkeypatch.setattr(f"{module}.get_num_gpus", lambda: 4)
    monkeypatch.setattr("faiss.index_cpu_to_all_gpus", None)
    assert kmeans(torch.tensor([[0.0], [1], [5]]), 1, seed=0).tolist() == [[2]]
