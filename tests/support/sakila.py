"""The tables, keys and foreign keys of MySQL's sample database Sakila, with a few rows of our own."""


def _refers(column, table, key=None):
    return f"FOREIGN KEY ({column}) REFERENCES {table} ({key or column}) ON UPDATE CASCADE"


_ID, _REQUIRED = "INT UNSIGNED PRIMARY KEY", "INT UNSIGNED NOT NULL"
TABLES = {
    "actor": [f"actor_id {_ID}"],
    "category": [f"category_id {_ID}"],
    "language": [f"language_id {_ID}"],
    "country": [f"country_id {_ID}"],
    "city": [f"city_id {_ID}", f"country_id {_REQUIRED}", _refers("country_id", "country")],
    "address": [f"address_id {_ID}", f"city_id {_REQUIRED}", _refers("city_id", "city")],
    "film": [
        *(f"film_id {_ID}", f"language_id {_REQUIRED}", "original_language_id INT UNSIGNED"),
        *(_refers("language_id", "language"), _refers("original_language_id", "language", "language_id")),
    ],
    "film_actor": [
        *(f"actor_id {_REQUIRED}", f"film_id {_REQUIRED}", "PRIMARY KEY (actor_id, film_id)"),
        *(_refers("actor_id", "actor"), _refers("film_id", "film")),
    ],
    "film_category": [
        *(f"film_id {_REQUIRED}", f"category_id {_REQUIRED}", "PRIMARY KEY (film_id, category_id)"),
        *(_refers("film_id", "film"), _refers("category_id", "category")),
    ],
    "film_text": [f"film_id {_ID}"],
    "staff": [
        *(f"staff_id {_ID}", f"address_id {_REQUIRED}", f"store_id {_REQUIRED}"),
        *(_refers("address_id", "address"), _refers("store_id", "store")),
    ],
    "store": [
        *(f"store_id {_ID}", f"manager_staff_id {_REQUIRED} UNIQUE", f"address_id {_REQUIRED}"),
        *(_refers("manager_staff_id", "staff", "staff_id"), _refers("address_id", "address")),
    ],
    "inventory": [
        *(f"inventory_id {_ID}", f"film_id {_REQUIRED}", f"store_id {_REQUIRED}"),
        *(_refers("film_id", "film"), _refers("store_id", "store")),
    ],
    "customer": [
        *(f"customer_id {_ID}", f"store_id {_REQUIRED}", f"address_id {_REQUIRED}"),
        *(_refers("store_id", "store"), _refers("address_id", "address")),
    ],
    "rental": [
        *(f"rental_id {_ID}", f"inventory_id {_REQUIRED}", f"customer_id {_REQUIRED}", f"staff_id {_REQUIRED}"),
        *(_refers("inventory_id", "inventory"), _refers("customer_id", "customer"), _refers("staff_id", "staff")),
    ],
    "payment": [
        *(f"payment_id {_ID}", f"customer_id {_REQUIRED}", f"staff_id {_REQUIRED}", "rental_id INT UNSIGNED"),
        *(_refers("customer_id", "customer"), _refers("staff_id", "staff")),
        f"{_refers('rental_id', 'rental')} ON DELETE SET NULL",
    ],
}


def create_sakila(database):
    """Customers 1 to 4 each have one rental and one payment. Every other table has one row, of 1s."""
    database.run("SET foreign_key_checks = 0")
    for name, parts in TABLES.items():
        database.run(f"CREATE TABLE {name} ({', '.join(parts)})")
        if name not in ("customer", "rental", "payment"):
            database.insert(name, [[1] * len(database.columns(name))])
    database.insert("customer", [(n, 1, 1) for n in range(1, 5)])
    database.insert("rental", [(10 + n, 1, n, 1) for n in range(1, 5)])
    database.insert("payment", [(20 + n, n, 1, 10 + n) for n in range(1, 5)])
    database.run("CREATE VIEW customer_list AS SELECT store_id FROM customer")
