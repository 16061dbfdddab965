"""The public functions. Each checks its input, calls the search layer and shapes the result."""
