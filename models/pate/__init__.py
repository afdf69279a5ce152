"""PATE (Papernot et al. 2017, 2018). `steps.py` lists its stages in order, and each has a file here."""
