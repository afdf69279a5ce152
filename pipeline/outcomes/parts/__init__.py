"""The parts that outcomes are made of. Each module has one interface, and then its implementations.

A part is immutable, and is built from plain values: it never refers back to its outcome.
"""
