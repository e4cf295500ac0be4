"""What the steps of an audit have to tell the reader."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    about: list[str] = field(default_factory=list)
    """Sentences on which rows were scored, and how."""
    warnings: list[str] = field(default_factory=list)
    """Sentences on what may make the figures misleading."""
