"""All that touches Luigi itself: base tasks, parameters, configuration, failures and luigid."""
