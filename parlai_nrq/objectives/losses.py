"""Losses over flat batches: N tokens or samples in, a loss for each out.

Masking and averaging are the caller's: pass only the tokens that count.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def likelihood(logits: Tensor, tokens: Tensor) -> Tensor:
    """-log p(token), for logits [N, V] and tokens [N]."""
    return F.cross_entropy(logits, tokens, reduction="none")


def unlikelihood(logits: Tensor, tokens: Tensor) -> Tensor:
    """-log(1 - p(token)) (Welleck et al. 2019), for logits [N, V] and tokens [N].

    It pushes hardest on tokens that the model is sure of, and is 0.69 at p = 0.5. 1 - p is summed from the
    other tokens, so that no clamp is needed and the gradient survives at both p = 0 and p = 1.
    """
    chosen = logits.gather(1, tokens[:, None])[:, 0]
    others = logits.scatter(1, tokens[:, None], -torch.inf).logsumexp(1)
    return F.softplus(chosen - others)


def cringe(logits: Tensor, tokens: Tensor, top_k: int = 5) -> Tensor:
    """-log(exp(s+) / (exp(s+) + exp(s-))) (Adolphs et al. 2022), for logits [N, V] and tokens [N].

    s- is the penalised token's logit, and s+ that of a rival sampled from the model's other top k. The mass
    that the token loses thus goes to plausible tokens, not to the whole vocabulary.
    """
    chosen = logits.gather(1, tokens[:, None])[:, 0]
    rivals = logits.scatter(1, tokens[:, None], -torch.inf).topk(min(top_k, logits.size(1) - 1)).values
    rival = rivals.gather(1, torch.multinomial(rivals.detach().softmax(1), 1))[:, 0]
    return F.softplus(chosen - rival)


def veto(doubt: Tensor, redundant: Tensor) -> Tensor:
    """-log s(doubt) where `redundant` is 1 and -log(1 - s(doubt)) where it is 0, with s the sigmoid.

    It teaches a veto (see generation/veto.py), in the manner of Arora et al. (2022), but with one logit a
    step in place of one for each word.
    """
    return F.binary_cross_entropy_with_logits(doubt, redundant, reduction="none")


def contrastive(states: Tensor, positive: Tensor, present: Tensor) -> Tensor:
    """The contrastive loss of section 4.4, for each of B questions with up to S samples.

        l = -1 / C(|P|, 2) * sum over i != j in P of log(exp(cos(i, j)) / sum over k != i of exp(cos(i, k)))

    `states` [B, S, d] are the question's mean decoder states under each sample's facts; `positive` and
    `present` are [B, S] masks. It draws the positives together and away from the negatives. With five of
    each it is 4.39 when all are alike. A question with under two positives gives 0.
    """
    unit = F.normalize(states, dim=-1)
    cosine = unit @ unit.transpose(1, 2)
    distinct = ~torch.eye(states.size(1), dtype=torch.bool, device=states.device)
    lowest = torch.finfo(cosine.dtype).min
    log_share = cosine - cosine.masked_fill(~(distinct & present[:, None]), lowest).logsumexp(2, keepdim=True)
    positive = positive & present
    pairs = positive[:, :, None] & positive[:, None] & distinct
    return -torch.where(pairs, log_share, 0).sum((1, 2)) / (pairs.sum((1, 2)) / 2).clamp(min=1)
