"""The work behind Compare, --dry-run and ShowLedger --entry."""
