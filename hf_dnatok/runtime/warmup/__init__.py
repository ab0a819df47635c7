"""Fill the cache, by making one call of each kind that needs compiled code of its own."""
