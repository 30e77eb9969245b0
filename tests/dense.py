"""A plain, dense transcription of equations (3.1) to (3.5). It checks the plain step, and shares no code with it."""

from itertools import permutations

import torch
from torch.nn.functional import normalize

NAMES = ["W_enc", "b_enc", "W_dec", "b_dec", "down", "up"]


def keep_largest(scores, count):
    top = scores.topk(min(count, scores.shape[-1]))
    return torch.zeros_like(scores).scatter(-1, top.indices, top.values)


class DenseUSAE:
    def __init__(self, sae):
        self.config, self.n_views = sae.config, len(sae.views)
        self.mean, self.scale = sae.mean.clone(), sae.scale.clone()
        self.weights = {name: getattr(sae, name).detach().clone().requires_grad_() for name in NAMES}
        self.optimizer = torch.optim.Adam(self.weights.values())
        self.silent = torch.zeros(sae.n_features)
        shares = self.config.language_shares or dict.fromkeys(sae.views, 1)
        inverse = 1 / torch.tensor([shares[view] for view in sae.views])
        self.lambdas = inverse / inverse.mean()

    def decode(self, z, i, bias=True):
        W_dec, b_dec, down, up = (self.weights[name] for name in NAMES[2:])
        own = W_dec[i % len(W_dec)] @ (torch.eye(W_dec.shape[2]) + down[i] @ up[i])
        return z @ own + bias * b_dec[i % len(b_dec)]

    def terms(self, raw, encoder_input=lambda x: x):
        config, n, lambdas = self.config, self.n_views, self.lambdas
        x = (
            normalize(raw, dim=2)
            if config.normalize == "unit"
            else (raw - self.mean[:, None]) * self.scale[:, None, None]
        )
        scores = (encoder_input(x) @ self.weights["W_enc"].T + self.weights["b_enc"]).relu()
        if config.activation == "topk":
            z = keep_largest(scores, config.k)
        else:
            z = keep_largest(scores.flatten(1), config.k * x.shape[1]).view_as(scores)
        self.silent = torch.where(z.flatten(0, 1).any(0), 0, self.silent + 1)
        dead = self.silent >= config.dead_after
        z_dead = keep_largest(scores * dead, config.k_aux)

        def square(error):
            return error.square().sum(1).mean()

        def cosine(a, b):
            return (normalize(a, eps=1e-6) * normalize(b, eps=1e-6)).sum(1).mean()

        errors = [x[i] - self.decode(z[i], i) for i in range(n)]
        pairs = list(permutations(range(n), 2))
        per_pair = 1 if config.pairs == "sum" else 1 / max(1, len(pairs))
        aux = sum(square(errors[i].detach() - self.decode(z_dead[i], i, bias=False)) / n for i in range(n))
        return {
            "reconstruction": config.self_weight * sum(lambdas[i] / n * square(errors[i]) for i in range(n)),
            "sparsity": config.l1_weight * sum(lambdas[i] / n * z[i].abs().sum(1).mean() for i in range(n)),
            "aux": config.aux_weight * dead.any() * aux,
            "cosine": config.cosine_weight * per_pair * sum(1 - cosine(z[i], z[j]) for i, j in pairs),
            "cross": config.cross_weight
            * per_pair
            * sum(lambdas[i] * square(x[i] - self.decode(z[j], i)) for i, j in pairs),
        }

    def step(self, raw, step, **options):
        terms = self.terms(raw, **options)
        self.optimizer.zero_grad()
        sum(terms.values()).backward()
        W_dec = self.weights["W_dec"]
        with torch.no_grad():
            W_dec.grad -= (W_dec.grad * W_dec).sum(2, keepdim=True) * W_dec
            self.optimizer.param_groups[0]["lr"] = self.config.learning_rate(step)
            self.optimizer.step()
            W_dec /= W_dec.norm(dim=2, keepdim=True)
        return {name: float(torch.as_tensor(term).detach()) for name, term in terms.items()}
