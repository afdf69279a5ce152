"""The stages of PATE, from the shards to the release."""
