"""Tables, queries and migrations. A query is a plain function of a connection, so that callers can compose them."""
