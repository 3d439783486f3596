"""Names the revisions of an embedding space: fine-tuned embedders whose results are comparable with the original's."""

from __future__ import annotations

import re
from functools import lru_cache

_REVISION_PATTERN = re.compile(r"\+rev\.[0-9a-z-]+")


@lru_cache(maxsize=256)
@lru_cache(256)  # called for each open sighting, at each association
def get_base_space(space: str) -> str:
    """Return `space` without its revision. Embeddings are comparable if their base spaces are equal."""
    return _REVISION_PATTERN.sub("", space)


def format_revision_space(original_space: str, revision: str) -> str:
    """Return the name of `revision` of `original_space`. `revision` has lowercase letters, digits and hyphens."""
    return f"{get_base_space(original_space)}+rev.{revision}"
