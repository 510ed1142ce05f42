"""Finding similar cases. The store is the truth; all that is here can be rebuilt from it."""
