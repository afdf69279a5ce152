"""Reading users' tables, arrays and image folders."""
