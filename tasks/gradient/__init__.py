"""The stages of DP-SGD and of federated averaging."""
