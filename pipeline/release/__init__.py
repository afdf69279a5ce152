"""Public side: a model's scores, its privacy statement, and the pages that show them."""
