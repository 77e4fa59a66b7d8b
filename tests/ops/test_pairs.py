import itertools
import math

import numpy as np
import pytest
import torch

from ccm_gpu import ops
from ccm_gpu.ops.setia.pairs import sector_statistics, without_angles


def ordered_pairs(points, words):
    for i, j in itertools.combinations([k for k, word in enumerate(words) if word >= 0], 2):
        if (points[j][1], points[j][0]) < (points[i][1], points[i][0]):
            i, j = j, i
        yield i, j, points[j][0] - points[i][0], points[j][1] - points[i][1]


def counted_by_loops(points, words, n_clusters):
    """The paper's bins, in integer arithmetic alone."""
    counts = np.zeros((n_clusters, n_clusters, 10, 4), int)
    for i, j, dx, dy in ordered_pairs(points, words):
        ring = math.isqrt(dx * dx + dy * dy) // 15
        wedge = 0 if dy < dx or dy == 0 else 1 if dx > 0 else 2 if dy > -dx else 3
        if ring < 10:
            counts[words[i], words[j], ring, wedge] += 1
    return counts


def scattered(n, side=300, seed=0, step=1):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.integers(0, side // step, (2, n, 2)) * step), torch.tensor(rng.integers(-1, 3, (2, n)))


@pytest.mark.parametrize(("n", "step"), [(1, 1), (63, 1), (130, 3), (97, 15)])  # coarse grids put pairs on bin edges
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_counts_equal_the_loops(n, step, dtype, back_end):
    points, words = scattered(n, 500, step=step)
    counts = ops.cooccurrence(points.to(back_end, dtype), words.to(back_end), 3)
    for row in range(2):
        assert counts[row].tolist() == counted_by_loops(points[row].tolist(), words[row].tolist(), 3).tolist()


def test_one_bin_can_pass_65535(back_end):
    points = torch.cartesian_prod(torch.arange(20), torch.arange(20))[None].to(back_end)
    words = torch.zeros(1, 400, dtype=torch.long, device=back_end)
    counts = ops.cooccurrence(points, words, 1, distance_edges=(0, 99), angle_edges=(0, 180))
    assert counts.item() == 400 * 399 // 2 > 65535


def test_an_image_without_points_counts_nothing(back_end):
    assert not ops.cooccurrence(torch.full((1, 9, 2), -1).to(back_end), torch.full((1, 9), -1).to(back_end)).any()


@pytest.mark.parametrize("scaled", [False, True])
def test_any_edges_and_scales(scaled, back_end):
    points, words = scattered(60, 90)
    scales = torch.tensor(np.random.default_rng(1).uniform(0.5, 3, (2, 60))) if scaled else torch.ones(2, 60)
    rings, wedges = (4.5, 10, 47), (20, 60, 170)
    expected = np.zeros((3, 3, 2, 2), int)
    for i, j, dx, dy in ordered_pairs(points[0].tolist(), words[0].tolist()):
        distance, angle = math.hypot(dx, dy) / math.sqrt(scales[0, i] * scales[0, j]), math.degrees(math.atan2(dy, dx))
        if 4.5 <= distance < 47 and 20 <= angle < 170:
            expected[words[0, i], words[0, j], int(distance >= 10), int(angle >= 60)] += 1
    options = {"distance_edges": rings, "angle_edges": wedges, "scales": scales.to(back_end) if scaled else None}
    assert ops.cooccurrence(points.to(back_end), words.to(back_end), 3, **options)[0].tolist() == expected.tolist()


def test_fuzzy_counts_equal_triangular_weights_on_the_full_circle(back_end):
    points, words = scattered(40, 200)
    expected = np.zeros((3, 3, 10, 4))
    for i, j, dx, dy in ordered_pairs(points[0].tolist(), words[0].tolist()):
        distance, angle = math.hypot(dx, dy), math.degrees(math.atan2(dy, dx))
        for ring, wedge in itertools.product(range(10 if distance < 150 else 0), range(4)):
            near = max(0, 1 - abs(min(max(distance, 7.5), 142.5) - 7.5 - 15 * ring) / 15)
            for first, second, seen in ((i, j, angle), (j, i, angle - 180), (j, i, angle + 180)):
                share = max(0, 1 - abs(seen - 22.5 - 45 * wedge) / 45)
                expected[words[0, first], words[0, second], ring, wedge] += near * share
    ours = ops.cooccurrence(points.to(back_end), words.to(back_end), 3, fuzzy=True)
    np.testing.assert_allclose(ours[0].cpu(), expected, atol=1e-5)


@pytest.mark.parametrize("fuzzy", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_hard_words_count_as_their_one_hot_soft_words_do(seed, fuzzy, back_end):
    rng = np.random.default_rng(seed)
    points, words = (values.to(back_end) for values in scattered(50, 60, seed, step=5))  # some share a place
    words[1, seed:] = -1
    scales = torch.tensor(rng.choice([0.25, 1, 4], (2, 50)), device=back_end)
    distances, angles = ([0, *np.sort(rng.choice(range(5, end, 5), seed, False)).tolist(), end] for end in (50, 180))
    options = {
        "distance_edges": distances[seed // 3 :],
        "angle_edges": angles[seed % 2 :],
        "scales": scales,
        "fuzzy": fuzzy,
    }
    soft = torch.nn.functional.one_hot(words + 1, 4)[..., 1:].double()
    expected = ops.cooccurrence(points, soft, 3, **options)
    torch.testing.assert_close(ops.cooccurrence(points, words, 3, **options).double(), expected)


def test_a_horizontal_pair_is_shared_between_both_ends_of_the_angle_axis():
    counts = ops.cooccurrence(torch.tensor([[[0, 0], [15, 0]]]), torch.tensor([[0, 1]]), 2, fuzzy=True)[0]
    assert counts[0, 1, :2, 0].tolist() == counts[1, 0, :2, 3].tolist() == [0.25, 0.25]


def test_shifts_and_order_change_nothing_and_turns_only_the_angles():
    points, words = scattered(200)
    counts = ops.cooccurrence(points, words, 3)
    assert torch.equal(ops.cooccurrence(points - 1000, words, 3), counts)
    turned = ops.cooccurrence(torch.stack([-points[..., 1], points[..., 0]], -1).flip(1), words.flip(1), 3)
    assert not torch.equal(turned, counts)
    assert torch.equal(without_angles(turned), without_angles(counts))


def test_sector_statistics_equal_their_definitions():
    counts = torch.tensor(np.random.default_rng(0).integers(0, 5, (1, 3, 3, 2, 2)))
    counts[..., 0, 0] = 0
    ours = sector_statistics(counts)[0]
    assert ours[0, 0].tolist() == [0, 0, 0]
    shares = [count / int(counts[..., 1, 0].sum()) for count in counts[..., 1, 0].flatten().tolist() if count]
    expected = [-sum(p * math.log2(p) for p in shares), sum(p * p for p in shares), max(shares)]
    assert ours[1, 0].tolist() == pytest.approx(expected)


def test_a_word_outside_the_codebook_is_refused():
    with pytest.raises(ValueError, match="between -1 and 19"):
        ops.cooccurrence(torch.zeros(1, 2, 2).long(), torch.tensor([[0, 20]]))


@pytest.mark.parametrize("fuzzy", [False, True])
def test_a_point_without_a_place_or_a_scale_makes_no_pair(fuzzy, back_end):
    points, words = (values.to(back_end) for values in scattered(30, 90))
    points, scales = points.float(), torch.ones(2, 30, device=back_end)
    expected = ops.cooccurrence(points[:, 3:], words[:, 3:], 3, fuzzy=fuzzy)
    points[:, 0, 0], scales[:, 1], scales[:, 2] = math.nan, math.nan, 0
    torch.testing.assert_close(ops.cooccurrence(points, words, 3, scales=scales, fuzzy=fuzzy), expected)
