"""The sweep over PyTorch's own operator samples (`op_db`): capture, verdicts and a command line."""
