"""A study across sites: every party takes a method's usual steps, on its own rows."""
