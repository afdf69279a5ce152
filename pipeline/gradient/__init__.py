"""DP-SGD and federated averaging without their models: calibration, the charge and checkpoints."""
