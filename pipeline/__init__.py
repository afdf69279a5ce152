"""Data sets, mechanisms, accounting and the ledger, as plain functions and frozen dataclasses."""
