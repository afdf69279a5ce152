"""Private side: which rows belong to which unit, teacher, client or held-out part."""
