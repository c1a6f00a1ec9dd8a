"""Our rules and annotations for GPUs. None of them is in the paper."""
