"""The transformer ranker for serving on a CPU: two fused kernels, and a cache of encoded histories."""
