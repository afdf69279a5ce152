"""The commands of a study across sites."""
