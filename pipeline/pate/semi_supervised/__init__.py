"""Public side of PATE: choosing the queries, and training the student on their answers."""
