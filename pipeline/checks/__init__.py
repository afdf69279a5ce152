"""Rule 11: whatever can be known before a charge is acted on before it.

The checks read the private rows exactly. What they find is for the terminal alone: it may stop a run, and it
never changes a setting or a released value.
"""
