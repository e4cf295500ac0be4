"""What a run's `probe.json` holds, as typed objects."""

import json

import msgspec

from aadcache.store.files import digest


class ProbeAucs(msgspec.Struct, frozen=True, kw_only=True):
    """How well each probe reads one attribute. None where there were too few rows to tell."""

    linear: float | None
    mlp: float | None


class ProbeResult(msgspec.Struct, frozen=True, kw_only=True):
    """What the probes found in one representation of the test rows."""

    auc: dict[str, ProbeAucs]
    """By attribute."""
    tsne: list[list[float]] | None
    """x and y of each plotted row. None where there was too little to plot."""


class ProbeRecord(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    rows: int
    before: ProbeResult
    """On the cached features."""
    after: ProbeResult
    """On what the model's main head reads."""
    labels: dict[str, list[str]]
    """The target and then each attribute, for the plotted rows."""


def encode_probe(record: ProbeRecord) -> str:
    stored = msgspec.to_builtins(record)
    return json.dumps({**stored, "checksum": digest(stored)})


def decode_probe(content: bytes) -> ProbeRecord | None:
    """The record, or None if the content is damaged."""
    try:
        stored = msgspec.convert(json.loads(content), dict)
        # The first release stored no checksum, so only the shape of its files is checked.
        if "checksum" in stored:
            expected = stored.pop("checksum")
            if digest(stored) != expected:
                return None
        return msgspec.convert(stored, ProbeRecord)
    except (ValueError, msgspec.ValidationError):
        return None
