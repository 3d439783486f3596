"""The stable text form of an architecture, for the fingerprints of training tasks."""

from edge_reid.architectures.checkpoints import ArchitectureConfig


def format_architecture_fingerprint(architecture: ArchitectureConfig) -> str:
    """Return the text that represents `architecture` in a task's fingerprint. Saved training states depend on it."""
    return (
        f"Design(layout={architecture.layout!r}, size={architecture.size!r}, backbone={architecture.backbone!r}, "
        f"fusion={architecture.fusion!r}, inherits={architecture.inherits!r})"
    )
