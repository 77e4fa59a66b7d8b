"""Which images to ask about next: those whose answers should remove the most errors, their own and others'."""

import torch
from torch import Tensor

from ccm_gpu.curation.active.posterior import ANSWER_PRECISION, Posterior

N_SAMPLED, N_WORST, N_CHOSEN = 800, 200, 100


def by_use(features: Tensor, fitted: Posterior, chances: Tensor, rows: Tensor, is_unlabelled: Tensor) -> Tensor:
    """`rows`, most useful first. `chances` (N,) are those of an error.

    An answer settles its own image, and settles each image without a label as far as their scores are correlated.
    Each choice allows for those before it, so that one screen does not show the same doubt ten times.
    """
    lots = 1 - torch.rand(len(chances), generator=torch.Generator().manual_seed(0))
    rows = rows[lots[rows].argsort()]
    rows = rows[chances[rows].argsort(descending=True, stable=True)]
    guessed = rows[is_unlabelled[rows]]
    if not len(guessed):
        return rows
    # A sample that favours doubtful images stands for all without a label (Duffield's priority sampling).
    priorities, places = (chances[guessed] / lots[guessed]).sort(descending=True)
    sampled, threshold = guessed[places[:N_SAMPLED]], priorities[N_SAMPLED] if len(guessed) > N_SAMPLED else 0
    pool = torch.cat([sampled, rows[:N_WORST][~torch.isin(rows[:N_WORST], sampled)]])
    whitened = fitted.whitened(features[pool])
    covariances, noise = whitened @ whitened.T, 1 / ANSWER_PRECISION
    stakes = torch.zeros(len(pool))
    stakes[: len(sampled)] = chances[sampled].clamp(min=threshold) / (covariances.diagonal()[: len(sampled)] + noise)
    own, chosen = chances[pool], []
    for _ in range(min(N_CHOSEN, len(pool))):
        variances = covariances.diagonal()
        for_others = (covariances.square() @ stakes - variances.square() * stakes) / (variances + noise)
        best = int((own + for_others).argmax())
        chosen.append(best)
        own[best], stakes[best] = -torch.inf, 0
        covariances = covariances.addr(covariances[best], covariances[best], alpha=-1 / float(variances[best] + noise))
    return torch.cat([pool[chosen], rows[~torch.isin(rows, pool[chosen])]])
