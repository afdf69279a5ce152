"""What DP-SGD and federated averaging share: a run of noisy steps, charged whole before the first."""
