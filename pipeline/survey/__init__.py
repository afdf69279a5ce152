"""The survey: a private table's columns, and a synthetic pool, from noisy counts.

Private side: `cells` reads the file by a fixed rule, `counting` and `links` take the noisy counts, and
`charge` pays for them. Public side: `findings` holds what they showed, and the rest is made from that alone.
"""
