"""Private side: the source of privacy noise, and the noisy sums that several methods share."""
