"""Fill the cache, by making a call of each kind that needs code of its own."""
