"""Tables that stay in use during a rebalance: telling moving rows from resident ones, fencing them, removing them."""
