"""An empirical check of a mechanism's claim, on synthetic votes."""
