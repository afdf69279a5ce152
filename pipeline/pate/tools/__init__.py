"""What stands beside a run: the audit, vote files and the views of the votes."""
