"""`caselore.open("https://…")`: a `Lore` and its casebooks over the HTTP API. It needs the extra `[client]`."""
