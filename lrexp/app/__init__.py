"""All that knows Hydra. A DictConfig stays here; below travel typed values."""
