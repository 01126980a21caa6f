"""The intervals and thresholds that schedule the engine's work. They are no config keys: tests pass other values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Intervals in seconds, and sizes in bytes."""

    # The first wait before a retry, which doubles up to the longest.
    first_retry_seconds: float = 0.1
    longest_retry_seconds: float = 10.0
    # The retry timeout for a server that has never answered: it is more likely misspelled than restarting.
    first_contact_seconds: float = 3.0
    # How often a follower tries a target that is down.
    reconnect_seconds: float = 5.0
    # The waits before two rows with one key block their table. An application that moves a row between shards
    # inserts it on one before it deletes it on the other.
    duplicate_key_waits: tuple[float, ...] = (0.1, 0.4, 1.0, 2.0)

    # How often a long copy applies changes, so that it can outlast the source's log retention.
    catch_up_seconds: float = 120.0
    # How often a run asks again for a table that is paused, or that another run is writing.
    wait_seconds: float = 0.5
    # How often span settings are read again, and a throttled worker looks at the servers' load.
    throttle_seconds: float = 0.5

    # How often a follower: reads an idle log, claims new tables, retries blocked ones, lists the source's tables,
    # and (with `mode: snapshot`) looks whether the target still has its copies.
    poll_seconds: float = 0.1
    claim_seconds: float = 2.0
    blocked_retry_seconds: float = 10.0
    discover_seconds: float = 5.0
    recheck_seconds: float = 10.0
    # How often, at most, a follower compares the views, routines and events of the two sides.
    objects_seconds: float = 10.0
    # How often a follower asks for a stream that another follower has. It is the gap when one takes over.
    takeover_seconds: float = 0.2
    # How often a follower saves the positions of idle tables. Saving is itself a transaction, and the source may
    # share the target's server: done at every poll, it would keep an idle stream busy for ever.
    idle_save_seconds: float = 5.0
    # A table that has not been caught up for this long is expected to have a backlog.
    backlog_seconds: float = 10.0
    # A table without a key is paced from this many rows, which take a few tenths of a second to copy. A follower
    # catches it up at most this often.
    paced_rows: int = 5000
    paced_seconds: float = 5.0
    # The share of a follower's time for such copies, or for rewriting a lake's files; and its longest wait for that.
    paced_share: float = 0.2
    longest_paced_seconds: float = 300.0

    # A smaller batch of changes bypasses the batch limiter, so that one shard's backlog adds no lag to a quiet one.
    large_batch_bytes: int = 1 << 20
    # A slot in the limiter expires, since its holder may be waiting for a target that is stuck.
    batch_slot_seconds: float = 30.0
    # The size, on each source shard, from which a table is worth a worker of its own.
    large_table_bytes: int = 8 << 20
    # The size from which a chunk is worth a connection of its own.
    parallel_chunk_bytes: int = 512 << 10
    # How often a verification rechecks the differences that it has gathered, and saves its cursor.
    verify_save_seconds: float = 2.0
