"""The user-supplied parts of the `user-parts` models. Their attribute names are keys of those models' arrays.npz."""

import equinox as eqx
import numpy as np
from numpyro.distributions import StudentT

import jaxgen


class Affine(eqx.Module):
    matrix: np.ndarray
    offset: np.ndarray

    def __call__(self, inputs):
        return inputs @ self.matrix + self.offset


def build_user_parts(feature_count, seed):
    """Return every kind of part, for 2 latent dimensions and 1 batch. All array values depend on `seed`."""
    rng = np.random.default_rng(seed)

    def draw_array(*shape):
        return rng.normal(0, 0.1, shape).astype(np.float32)

    return {
        "encoder": Affine(draw_array(feature_count + 1, 4), draw_array(4)),
        "decoder": Affine(draw_array(3, feature_count), draw_array(feature_count)),
        "prior": StudentT(5 + draw_array(2), draw_array(2), 1 + draw_array(2)).to_event(1),
        "likelihood": jaxgen.stats.ZeroInflated(
            jaxgen.stats.NegativeBinomial(), draw_array(feature_count) - 3
        ),
    }
