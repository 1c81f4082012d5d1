"""Optimizers as users write them, which PyTorch does not have."""

import math

import torch


class Rule(torch.optim.Optimizer):
    """A subclass says what happens to one weight."""

    def __init__(self, parameters, lr=0.02, **defaults):
        super().__init__(parameters, {"lr": lr, **defaults})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self.update(weight, weight.grad, self.state[weight], group)


class Lion(Rule):
    def update(self, weight, gradient, state, group):
        if not state:
            state["exp_avg"] = torch.zeros_like(weight)
        weight.data.mul_(1 - group["lr"] * 0.1)
        weight.add_((state["exp_avg"] * 0.9 + gradient * 0.1).sign_(), alpha=-group["lr"])
        state["exp_avg"].mul_(0.99).add_(gradient, alpha=0.01)


class Lamb(Rule):
    """It counts in a Python number, and branches on each weight's norms."""

    def update(self, weight, gradient, state, group):
        if len(state) == 0:
            state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        state["step"] += 1
        state["mean"].mul_(0.9).add_(gradient, alpha=0.1)
        state["square"].mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        size = group["lr"] * math.sqrt(1 - 0.999 ** state["step"]) / (1 - 0.9 ** state["step"])
        direction = state["mean"] / state["square"].sqrt().add(1e-4) + 0.01 * weight
        own, other = weight.pow(2).sum().sqrt().clamp(0, 10), direction.norm()
        state["trust"] = 1 if own == 0 or other == 0 else own / other
        weight.data.add_(direction, alpha=-size * state["trust"])


class Lookahead(Rule):
    """Every third step it pulls back to a slow copy. It counts in its group."""

    def step(self, closure=None):
        for group in self.param_groups:
            group["count"] = group.get("count", 0) + 1
        super().step()

    def update(self, weight, gradient, state, group):
        slow = state.setdefault("slow", weight.clone())
        weight.sub_(gradient * group["lr"])
        if group["count"] % 3 == 0:
            weight.copy_(slow.lerp_(weight, 0.5))


class Normalized(Rule):
    """Its step follows all gradients' norm and their largest element so far, through Python numbers."""

    def step(self, closure=None):
        gradients = [each.grad for group in self.param_groups for each in group["params"] if each.grad is not None]
        self.norm = math.sqrt(sum(each.square().sum().item() for each in gradients))
        self.largest = max(getattr(self, "largest", 0.0), *(float(each.abs().max()) for each in gradients))
        super().step()

    def update(self, weight, gradient, state, group):
        weight.sub_(gradient, alpha=group["lr"] * min(1.0, 0.5 / self.norm) / self.largest)


class Whitened(Rule):
    """It keeps a matrix of another shape than the weight's, and multiplies whole matrices."""

    def update(self, weight, gradient, state, group):
        if weight.dim() == 2:
            left = state.setdefault("left", torch.eye(len(weight), dtype=weight.dtype))
            left.addmm_(gradient, gradient.T, beta=0.9, alpha=0.1)
            gradient = left @ gradient / left.trace() * len(left)
        weight.sub_(group["lr"] * gradient)


class CautiousAdamW(torch.optim.AdamW):
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                weight.grad = weight.grad - weight.grad.mean()
        return super().step()
