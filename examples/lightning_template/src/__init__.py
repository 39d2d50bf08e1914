"""A Lightning project, laid out like lightning-hydra-template."""
