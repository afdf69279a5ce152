"""Private side of PATE: training the teachers, and the noisy sums that go back to the private rows."""
