"""Our rules and annotations for CPUs. None of them is in the paper."""
