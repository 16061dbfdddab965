"""Arrays that grow, and the file that keeps them."""
