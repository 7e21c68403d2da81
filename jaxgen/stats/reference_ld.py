"""Fine-mapping a GWAS with the LD of a reference panel, which is noisy and may contradict some variants."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxgen.stats.linalg import invert_matrix
from jaxgen.stats.susie import Regression, SusieFit, compute_scores, fit_regression, predict_trait

BLOCK_SIZE = 128
"""The consecutive variants that predict each other's z-scores."""
# The fraction of a z-score's variance that no other variant is taken to predict.
_RIDGE = 0.02
_OUTLIER_SDS = 4.0


def find_ld_outliers(
    z: Float[Array, " variants"], standardised: Float[Array, "variants donors"]
) -> Bool[Array, " variants"]:
    """Find the variants whose z-scores contradict those of their neighbours, such as those with swapped alleles.

    Each z-score is predicted from the others of its block. A causal variant that they tag poorly has a large
    standardised residual too, but on average none above the locus's largest z-score. So the threshold includes that.

    Args:
        z: The z-scores in genome order, padded with NaN to a multiple of `BLOCK_SIZE`.
        standardised: The reference's dosages, in rows with a mean of 0 and a norm of 1.

    Returns:
        Whether each variant is an outlier. They are removed one by one, since one distorts its neighbours' residuals.
    """
    threshold = _OUTLIER_SDS + jnp.nanmax(jnp.abs(z))

    def screen_block(block: tuple[Array, Array]) -> Array:
        rows = jnp.where(jnp.isnan(block[0])[:, None], 0, block[1])
        scores = jnp.nan_to_num(block[0])
        ld = jnp.matmul(rows, rows.T, precision="highest").astype(float)

        def compute_residuals(state: tuple[Array, Array]) -> Array:
            precision, is_outlier = state
            return jnp.where(is_outlier, 0.0, jnp.abs(precision @ scores) / jnp.sqrt(precision.diagonal()))

        def remove_worst(state: tuple[Array, Array]) -> tuple[Array, Array]:
            precision, is_outlier = state
            worst = compute_residuals(state).argmax()
            downdate = jnp.outer(precision[worst], precision[worst]) / precision[worst, worst]
            return precision - downdate, is_outlier.at[worst].set(True)

        initial = invert_matrix(ld + _RIDGE * jnp.eye(len(ld))), jnp.zeros(len(ld), bool)
        return jax.lax.while_loop(lambda x: compute_residuals(x).max() > threshold, remove_worst, initial)[1]

    blocks = z.reshape(-1, BLOCK_SIZE), standardised.reshape(len(z) // BLOCK_SIZE, BLOCK_SIZE, -1)
    return jax.lax.map(screen_block, blocks).ravel()


def fit_reference_susie(
    z: Float[Array, " variants"], standardised: Float[Array, "variants donors"], max_effects: int
) -> SusieFit:
    """Fit SuSiE to the z-scores of a large study, with the `standardised` dosages of `find_ld_outliers`.

    The panel's correlations have a sampling variance of up to 1 / donors, which a strong signal turns into noise
    of z² / donors in what it predicts. That is added to the residual variance, or it would seem to be more signals.
    """
    deviation = jnp.sqrt(1 + jnp.nanmax(z**2) / standardised.shape[1])
    regression = Regression(
        z[None] / deviation,
        jnp.where(jnp.isnan(z), 0.0, 1.0)[None, None],
        lambda effects: compute_scores(predict_trait(effects, standardised), standardised),
    )
    return fit_regression(regression, max_effects)
