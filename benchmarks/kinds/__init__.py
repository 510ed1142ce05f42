"""One module for each kind of data folder."""
