"""A recipe's optimizers and learning rate schedule."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn, optim

from guitarbench.models.device import Device
from guitarbench.runs.recipe import Recipe

OPTIMIZER_OPTIONS: dict[str, dict[str, Any]] = {
    "adadelta": {"rho": 0.95, "eps": 1e-7},
    "adam": {"fused": True},
    "adamw": {"fused": True},
    "muon": {"momentum": 0.93},
}
MIN_MUON_WIDTH = 32


class Schedule:
    """A linear warm-up, followed by halvings or cosine restarts."""

    def __init__(self, recipe: Recipe, steps_per_epoch: int) -> None:
        self.peak_rate = recipe.learning_rate
        self.warmup_steps, self.halving_steps, self.cycle_steps = (
            recipe.get_period_steps(key, steps_per_epoch) for key in ("warmup", "halve_every", "restart_every")
        )

    def get_learning_rate(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.peak_rate * (step + 1) / self.warmup_steps
        rate = self.peak_rate * 0.5 ** (step // self.halving_steps) if self.halving_steps else self.peak_rate
        if not self.cycle_steps:
            return rate
        return rate * (1 + math.cos(math.pi * ((step - self.warmup_steps) % self.cycle_steps) / self.cycle_steps)) / 2


class CapturableRAdam(optim.RAdam):
    """RAdam with one rectification for all parameters. torch's capturable one launches a dozen kernels for each."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        parameters, gradients, means, squares, steps = [], [], [], [], []  # type: ignore[var-annotated]
        self._init_group(group, parameters, gradients, means, squares, steps)
        beta1, beta2 = group["betas"]
        if group["weight_decay"]:
            torch._foreach_add_(gradients, parameters, alpha=group["weight_decay"])
        torch._foreach_add_(steps, 1)
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)

        step, max_rho = steps[0].double(), 2 / (1 - beta2) - 1
        step_size, correction = -group["lr"] / (1 - beta1**step), 1 - beta2**step
        rho = max_rho - 2 * step * (1 - correction) / correction
        rectifier = (correction * (rho - 4) * (rho - 2) * max_rho / ((max_rho - 4) * (max_rho - 2) * rho)).sqrt()
        scales = torch._foreach_sqrt(squares)
        torch._foreach_add_(scales, group["eps"])
        torch._foreach_reciprocal_(scales)
        torch._foreach_mul_(scales, torch.where(rho > 5, step_size * rectifier, 0).float())
        torch._foreach_add_(scales, torch.where(rho > 5, 0, step_size).float(), alpha=1)
        torch._foreach_addcmul_(parameters, means, scales)


class Muon(optim.Muon):
    """torch's Muon reads its learning rate on the host, and uses bfloat16, which most CPUs emulate slowly."""

    def __init__(self, parameters: list[nn.Parameter], *, capturable: bool = False, **options: Any) -> None:
        super().__init__(parameters, **options)
        self.param_groups[0]["capturable"] = capturable

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        parameters, gradients, momenta = [], [], []  # type: ignore[var-annotated]
        self._init_group(group, parameters, gradients, momenta)
        if not parameters:
            return
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        updates = torch._foreach_lerp(gradients, momenta, group["momentum"])
        for shape in dict.fromkeys(parameter.shape for parameter in parameters):
            indices = [index for index, parameter in enumerate(parameters) if parameter.shape == shape]
            stacked = _orthogonalize_matrices(torch.stack([updates[index] for index in indices]), group)
            weights = [parameters[index] for index in indices]
            # This scale gives the updates the RMS of AdamW's.
            stacked = stacked * (0.2 * max(shape) ** 0.5) + group["weight_decay"] * torch.stack(weights)
            torch._foreach_sub_(weights, (stacked * group["lr"]).unbind())


def _orthogonalize_matrices(matrices: Tensor, group: Mapping[str, Any]) -> Tensor:
    """Run the Newton-Schulz iteration on (count, rows, columns)."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT, group).mT
    linear, cubic, quintic = group["ns_coefficients"]
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


OPTIMIZER_CLASSES: dict[str, Callable[..., optim.Optimizer]] = {
    "adadelta": optim.Adadelta,
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "muon": Muon,
    "radam": optim.RAdam,
}


class Optimizers:
    """With `device.static_shapes`, the learning rate is a tensor on the device, so that an update can be captured."""

    def __init__(self, model: nn.Module, recipe: Recipe, device: Device) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._max_norm, self._rate = recipe.clip, recipe.learning_rate
        self._rate_tensor: Tensor | None = None
        classes, options = OPTIMIZER_CLASSES, dict[str, Any](lr=self._rate, weight_decay=recipe.weight_decay)
        if device.static_shapes:
            self._rate_tensor = torch.full((), self._rate, device=device.torch_device)
            classes = classes | {"adadelta": partial(optim.Adadelta, foreach=True), "radam": CapturableRAdam}
            options |= {"lr": self._rate_tensor, "capturable": True}
        self.optimizers = [
            classes[name](parameters, **OPTIMIZER_OPTIONS.get(name, {}), **options)
            for name, parameters in _group_parameters(model, self.parameters, recipe.optimizer).items()
            if parameters
        ]
        for optimizer in self.optimizers:
            # torch warns when a capturable optimizer runs eagerly, as the first step of each shape must.
            optimizer._warned_capturable_if_run_uncaptured = True  # type: ignore[attr-defined]

    def set_learning_rate(self, rate: float) -> None:
        if self._rate_tensor is None:
            for optimizer in self.optimizers:
                optimizer.param_groups[0]["lr"] = rate
        elif rate != self._rate:
            self._rate_tensor.fill_(rate)
        self._rate = rate

    def apply_gradients(self) -> None:
        """Clip the gradients, update the weights, and free the gradients."""
        if self._max_norm:
            nn.utils.clip_grad_norm_(self.parameters, self._max_norm)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def get_state(self) -> dict[str, dict[str, Tensor]]:
        """Return each parameter's state under the key `<optimizer index>.<parameter index>`."""
        return {
            f"{optimizer_index}.{index}": state
            for optimizer_index, optimizer in enumerate(self.optimizers)
            for index, state in optimizer.state_dict()["state"].items()
        }

    def load_state(self, states: Mapping[str, Mapping[str, Tensor]]) -> None:
        # `load_state_dict` would replace the learning rate tensor by a copy.
        for optimizer_index, optimizer in enumerate(self.optimizers):
            (group,) = optimizer.param_groups
            for index, parameter in enumerate(group["params"]):
                for name, value in states.get(f"{optimizer_index}.{index}", {}).items():
                    if name != "step":
                        # With other strides than its parameter, the state would round differently.
                        value = torch.empty_like(parameter).copy_(value)
                    elif group.get("capturable") or group.get("fused"):
                        value = value.to(parameter.device)
                    optimizer.state[parameter][name] = value


def _group_parameters(model: nn.Module, parameters: list[nn.Parameter], name: str) -> dict[str, list[nn.Parameter]]:
    """Muon optimizes the weights of the linear layers that are not thin, and AdamW all other parameters."""
    if name != "muon":
        return {name: parameters}
    linear_weights = (layer.weight for layer in model.modules() if isinstance(layer, nn.Linear))
    matrices = {weight for weight in linear_weights if min(weight.shape) >= MIN_MUON_WIDTH}
    return {
        "muon": [parameter for parameter in parameters if parameter in matrices],
        "adamw": [parameter for parameter in parameters if parameter not in matrices],
    }
