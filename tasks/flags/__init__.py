"""Each group of flags, declared once, with the library settings that it stands for."""
