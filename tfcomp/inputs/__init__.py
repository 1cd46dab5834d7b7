"""Users' tables: the one reader, ids, labels, and what was found in them."""
