"""Which shard of a keyspace an application's key belongs on, by the rule that places a table's rows there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardferry.connectors.registry import fencing
from shardferry.errors import ConfigError
from shardferry.model.schema import Column, rows_of
from shardferry.model.workflow import Keyspace
from shardferry.sharding import Bucketed, Rule, Sharded
from shardferry.sharding.charsets import encoded

Value = int | str | bytes | None


@dataclass(frozen=True)
class KeyRouter:
    """Finds the shard of an application's key, for one table in one keyspace."""

    keyspace: Keyspace
    # None in a keyspace of one shard, and in a source that has no rule for the table.
    rule: Rule | None
    # The rule's columns, with their types in this keyspace. For a child table, they are its root ancestor's.
    columns: tuple[Column, ...]

    def shard_of(self, key: Sequence[Value]) -> str | None:
        """None if no shard owns the key. Raises ConfigError if it is no key of this rule, or its shard is in doubt."""
        rule = self.rule
        if not isinstance(rule, Sharded):
            raise ConfigError("no key picks one of its shards", remedy="Use `all` to list them.")
        takes_null = bool(rule.null_shard or any(rule.orphan_shards))
        kinds = Value if takes_null else int | str | bytes
        if len(key) != len(rule.columns) or not all(isinstance(value, kinds) for value in key):
            remedy = "Give one int, str or bytes for each column. None needs a `null_shard` in the rule."
            raise ConfigError(f"it is sharded by {self.describe()}", remedy=remedy)
        values = [value for value in key if value is not None]
        if len(values) < len(key):
            return self._shard_of_null(rule)
        stored = [self._stored(rule, column, value) for column, value in zip(self.columns, values)]
        found = self._shard_holding(_id_of(rule, self.columns, stored))
        if isinstance(rule.vindex, Bucketed) and rule.definitions != self.columns:
            # The copy placed the rows by the source's spelling of the value.
            as_copied = _id_of(rule, rule.definitions, [self._stored(rule, rule.definitions[0], values[0])])
            if self._shard_holding(as_copied) != found:
                raise ConfigError(
                    f"the key's shard is in doubt, since {rule.columns[0]} is {rule.definitions[0].type} on the source"
                    f" and {self.columns[0].type} on the target",
                    remedy="Give the column the same type on both sides.",
                )
        return found

    def describe(self) -> str:
        """The rule in terms of its key: `mod(user_id, count: 4) of its row in orders`."""
        if isinstance(self.rule, Sharded) and self.rule.links:
            return f"{replace(self.rule, links=())} of its row in {self.rule.links[-1].parent}"
        return str(self.rule)

    def _shard_of_null(self, rule: Sharded) -> str | None:
        """A child has no value if its ancestor's is NULL, and also if it is an orphan. Each has its own null_shard."""
        shards = {shard.name for shard in (rule.null_shard, *rule.orphan_shards) if shard}
        # Some of Vitess's vindexes place a NULL by themselves.
        by_vindex = self._shard_holding(_id_of(rule, self.columns, [None] * len(self.columns)))
        if by_vindex and any(column.nullable for column in self.columns):
            shards.add(by_vindex)
        if len(shards) > 1:
            raise ConfigError(
                f"None may mean an orphan or an ancestor's NULL, which lie on the shards {', '.join(sorted(shards))}",
                remedy="Write the row where its parent is, or to its rule's `null_shard` if it has no parent.",
            )
        return shards.pop()

    def _stored(self, rule: Sharded, column: Column, value: int | str | bytes) -> bytes:
        """The value as the vindex gets it for a row that stores it."""
        text = fencing(self.keyspace.kind).stored_text(column, value)
        if rule.vindex.type != "crc32" or not column.charset or rule.vindex.form_of(column).as_text:
            return text
        if (own := encoded(text.decode(), column.charset)) is None:
            raise ConfigError(
                f"the key cannot be mapped, since its bytes in {column.charset} are not known",
                remedy=f"Ask the server: SELECT CRC32(CONVERT(key USING {column.charset})).",
            )
        return own

    def _shard_holding(self, id: bytes | None) -> str | None:
        if id is None:
            return None
        return next(shard.name for shard in self.keyspace.shards if shard.possible_ids.contains(id))


def _id_of(rule: Sharded, columns: Sequence[Column], stored: Sequence[bytes | None]) -> bytes | None:
    # Number the columns, since a rule may name one twice. Add one more, since a pinned table's rule names none.
    numbered = [replace(column, name=str(index)) for index, column in enumerate(columns)]
    row = rows_of([*(column.field for column in numbered), "row"], [(*stored, None)])
    found: bytes | None = replace(rule, links=(), orphan_shards=()).ids_of(numbered, row)[0].as_py()
    return found
