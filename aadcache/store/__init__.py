"""The stored formats: caches, shards of unfinished work, and runs. See docs/formats.md."""
