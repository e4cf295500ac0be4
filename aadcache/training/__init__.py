"""Stage two: from a cache to runs. Only the modules that compute import torch."""
