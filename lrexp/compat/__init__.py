"""The interfaces of DeepSpeed, Diffusion-Planner and MaxText, as thin shells over `lrexp.curves`."""
