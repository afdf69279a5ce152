"""Several sites train one model: the study, its messages, and the secure sum."""
