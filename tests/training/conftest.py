"""Makes the training fixtures available in this directory."""

from tests.helpers.torch_fixtures import offline_torch, without_int8  # noqa: F401
