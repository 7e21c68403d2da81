from .annotations import add_obs as add_obs
from .covariates import reduce_covariates as reduce_covariates
from .states import build_state_matrix as build_state_matrix
from .states import principal_components as principal_components
