"""From failing cases to causes, for campaigns and for kernels alike: shrinking, and a bucket for each cause."""
