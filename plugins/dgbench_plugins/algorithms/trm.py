import torch
import torch.nn.functional as F
from torch import nn

import dgbench as dg
from dgbench_plugins.toolkit.networks import last_hidden, last_linear

_HEAD_STEPS, _HEAD_RATE = 30, 0.1
_SERIES_TERMS, _SERIES_LIMIT = 10, 10.0


class TRM(dg.Algorithm):
    """Transfer risk: the best head for one domain should do well in the rest (Xu et al., 2021).

    Paper: Learning Representations that Support Robust Transfer of Predictors, by Xu and Jaakkola,
    arXiv:2110.09940.
    Objective: cross-entropy for `iters` steps. From then on, each domain q's own linear head h_q
    first takes 30 gradient steps at rate 0.1 on that domain's fixed features, and the loss is
        CE + mean_q [P_q − `cos_lambda` · ⟨u_q, ∇_W CE(h_q on q)⟩],
    where P_q = Σ_i α_qi · CE(h_q on i) over the other domains, and W is h_q's weight. The constant
    u_q ≈ H⁻¹·∇_W P_q, with H the Hessian of h_q's own loss. Each row of α sums to 1, and after
    the step α_qi is multiplied by exp(`groupdro_eta` · α_qi · CE(h_q on i)).

    Departures from DomainBed:
    - u_q is the Neumann series v_0 + … + v_10, with v_j = (I − H)·v_(j−1), cut off once an entry
      exceeds 10. DomainBed drops v_0 and counts v_1 twice.
    - It runs without CUDA. The domains' heads take the same input as the last layer of the
      backbone's head.
    - A domain with no rows in a batch is left out of that step, and keeps its share of α.
    """

    min_domains = 2
    warmup = ("iters",)
    space = {
        "cos_lambda": dg.LogUniform(1e-5, 1, default=1e-4, minimum=0),
        "iters": dg.LogUniform(1, 9999, default=200, integer=True, minimum=0),
        "groupdro_eta": dg.LogUniform(1e-3, 0.1, default=0.01, minimum=0),
    }

    #: [domains, classes, inputs + 1], with the bias last.
    heads: torch.Tensor
    log_alpha: torch.Tensor

    def __init__(self, setup: dg.Setup) -> None:
        super().__init__(setup)
        last, domains = last_linear(self.backbone), self.task.n_domains
        bound = last.in_features**-0.5  # as torch initialises a linear layer
        heads = torch.empty(domains, last.out_features, last.in_features + 1)
        self.register_buffer("heads", heads.uniform_(-bound, bound))
        self.register_buffer("log_alpha", (1 - torch.eye(domains)).log().log_softmax(dim=1))

    @classmethod
    def check_backbone(cls, backbone: dg.Backbone) -> None:
        last_linear(backbone)

    def loss(self, batch: dg.Batch) -> torch.Tensor:
        hidden = last_hidden(self.backbone, batch.x)
        risk = F.cross_entropy(last_linear(self.backbone)(hidden), batch.y)
        if self.step < self.hparams["iters"] or len(batch.present) < 2:
            return risk
        penalty = self._transfer_risk(F.pad(hidden, (0, 1), value=1.0), batch)
        self.log(risk=risk, penalty=penalty)
        return risk + penalty

    def _transfer_risk(self, inputs: torch.Tensor, batch: dg.Batch) -> torch.Tensor:
        present, own = batch.present, _OwnDomains(inputs, batch, self.task.n_classes)
        with torch.no_grad():
            heads = self.heads[present]
            for _ in range(_HEAD_STEPS):
                heads -= _HEAD_RATE * own.gradient(heads)
            self.heads[present] = heads
        probe = heads.clone().requires_grad_()
        logits = torch.einsum("nk,qck->ncq", inputs, probe)
        losses = F.cross_entropy(
            logits, batch.y[:, None].expand(-1, len(present)), reduction="none"
        )
        risks = batch.mean_by_domain(losses).T
        transfer = (self._reweigh(risks.detach(), present) * risks).sum()
        [slope] = torch.autograd.grad(transfer, probe, retain_graph=True)
        with torch.no_grad():
            direction = own.inverse_hessian_times(heads, slope[..., :-1])
        matching = (direction * own.gradient(heads)[..., :-1]).sum()
        weight: float = self.hparams["cos_lambda"]
        return (transfer - weight * matching) / len(present)

    def _reweigh(self, risks: torch.Tensor, present: list[int]) -> torch.Tensor:
        """Returns this step's α, and stores the next step's in `log_alpha`."""
        cells = [[domain] for domain in present], [present]
        before = self.log_alpha[cells]
        alpha = before.softmax(dim=1)
        after = (before + self.hparams["groupdro_eta"] * alpha * risks).log_softmax(dim=1)
        self.log_alpha[cells] = after + before.logsumexp(dim=1, keepdim=True)
        return alpha


class _OwnDomains:
    """Derivatives of each head's loss on its own domain. Rows are padded to batch the heads."""

    def __init__(self, inputs: torch.Tensor, batch: dg.Batch, n_classes: int) -> None:
        def padded(values: torch.Tensor) -> torch.Tensor:
            return nn.utils.rnn.pad_sequence(list(batch.by_domain(values)), batch_first=True)

        self._inputs, self._targets = padded(inputs), padded(F.one_hot(batch.y, n_classes)).mT
        # The last input is 1 in a real row and 0 in padding, so its sum counts the real rows.
        self._weighted = self._inputs / self._inputs[..., -1:].detach().sum(dim=1, keepdim=True)

    def gradient(self, heads: torch.Tensor) -> torch.Tensor:
        return ((heads @ self._inputs.mT).softmax(dim=1) - self._targets) @ self._weighted

    def inverse_hessian_times(self, heads: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
        p, total, term = (heads @ self._inputs.mT).softmax(dim=1), vector, vector
        going = torch.ones_like(vector[:, :1, :1], dtype=torch.bool)
        for _ in range(_SERIES_TERMS):
            moved = p * (term @ self._inputs[..., :-1].mT)
            term = term - (moved - p * moved.sum(dim=1, keepdim=True)) @ self._weighted[..., :-1]
            total = torch.where(going, total + term, total)
            going &= total.abs().amax(dim=(1, 2), keepdim=True) <= _SERIES_LIMIT
        return total
