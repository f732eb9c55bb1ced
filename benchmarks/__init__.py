"""`python -m benchmarks` times mmaengine beside its peers."""
