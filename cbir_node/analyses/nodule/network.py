"""A small neural network over rays.

Every ray passes through the same weights, and sees the others only as means over bands of angle. Turning or
mirroring the image therefore just reorders the rays, which a few thousand nodules could never teach.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cbir_node.analyses.nodule.rays import Floats


@dataclass(frozen=True, slots=True, eq=False)
class Pass:
    """Logits, and the values on the way to them, which fitting needs."""

    whole: Floats
    """About each case, (cases, outputs)."""
    inside: Floats
    """That each sample lies in the nodule, (rays, cases, radii)."""
    inputs: dict[str, Floats]
    """What each layer was given."""
    active: dict[str, Floats]
    """What each rectified layer gave."""


@dataclass(frozen=True, slots=True, eq=False)
class RayNetwork:
    arrays: Mapping[str, Floats]
    """`bands`, (bands, rays, rays), and a `.weight` and a `.bias` for each layer."""

    @classmethod
    def named(cls, prefix: str, arrays: Mapping[str, Floats]) -> "RayNetwork":
        return cls({name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)})

    @property
    def mixing_layers(self) -> list[str]:
        return sorted({name.split(".")[0] for name in self.arrays if name.startswith("mix")})

    def __call__(self, rays: Floats) -> Pass:
        """`rays` is (rays, cases, channels)."""
        inputs, active = {}, {}

        def linear(name: str, values: Floats) -> Floats:
            inputs[name] = values
            result = values.reshape(-1, values.shape[-1]) @ self.arrays[f"{name}.weight"]
            result += self.arrays[f"{name}.bias"]
            return result.reshape(*values.shape[:-1], -1)

        def rectified(name: str, values: Floats) -> Floats:
            active[name] = np.maximum(linear(name, values), 0)
            return active[name]

        state = rectified("read", rays)
        for name in self.mixing_layers:
            others = (self.arrays["bands"] @ state.reshape(len(state), -1)).reshape(-1, *state.shape)
            state = state + rectified(name, np.concatenate([state, *others], axis=-1))
        pooled = np.concatenate([state.mean(axis=0), np.sqrt(state.var(axis=0) + 1e-3)], axis=-1)
        return Pass(linear("whole", rectified("summary", pooled)), linear("inside", state), inputs, active)
