def test_a_row_that_gave_up_its_unique_parent_by_set_null_comes_back(cluster):
    """The first stream removes the other's stale row, for which the source logs nothing."""
    c = cluster(["eu", "us"], 1, source_rule=None, parallelism=1)
    c.each_source(
        "CREATE TABLE p (id INT PRIMARY KEY)",
        "CREATE TABLE c (id INT PRIMARY KEY, p INT UNIQUE, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL)",
    )
    c.sources["us"].run("INSERT INTO p VALUES (5)", "INSERT INTO c VALUES (50, 5)")
    c.sync()
    c.sources["us"].run("DELETE FROM p")
    c.sources["eu"].run("INSERT INTO p VALUES (5)", "INSERT INTO c VALUES (51, 5)")
    c.sync()
    assert c.target.run("SELECT * FROM c ORDER BY id") == [(50, None), (51, 5)]
