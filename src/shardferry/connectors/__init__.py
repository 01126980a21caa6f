"""One package for each kind of database. `registry` lists them, and `base` says what each must declare."""
