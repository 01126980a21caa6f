"""Pick an integer key out of the many full row events of a bulk insert, by stepping through all of them at once."""

from collections.abc import Sequence

import numpy as np

from shardferry.connectors.mysql.binlog.images import Encoding


def inserted_keys(events: Sequence[bytes], encodings: Sequence[Encoding], key: int) -> bytes:
    """The bytes of each row's value in the column numbered `key`, which has a fixed width, one after another.

    `events` hold only rows, with every column. Raises ValueError if they are damaged.
    """
    data = np.frombuffer(b"".join(events), np.uint8)
    ends = np.cumsum([len(event) for event in events])
    at, found = np.r_[0, ends[:-1]], []
    # Each round steps over one row of every event that has any left.
    while len(at):
        null_bytes = [data.take(at + number, mode="clip") for number in range((len(encodings) + 7) // 8)]
        any_nulls = [int(np.bitwise_or.reduce(byte)) for byte in null_bytes]
        skipped = len(null_bytes)
        for index, encoding in enumerate(encodings):
            has_nulls = any_nulls[index // 8] >> index % 8 & 1
            if index == key:
                if has_nulls:
                    raise ValueError("a row's key is NULL")
                found.append(at + skipped)
            if not has_nulls and not encoding.prefix:
                skipped += encoding.width
                continue
            at, skipped = at + skipped, 0
            size = np.full(len(at), encoding.width + encoding.prefix)
            for byte in range(encoding.prefix):
                size += data.take(at + byte, mode="clip").astype(np.int64) << 8 * byte
            at = at + (size * (~null_bytes[index // 8] >> index % 8 & 1) if has_nulls else size)
        at = at + skipped
        if not (has_more := at < ends).all():
            if (at > ends).any():
                raise ValueError("the rows do not fill their event")
            at, ends = at[has_more], ends[has_more]
    return bytes(data[np.concatenate(found)[:, None] + np.arange(encodings[key].width)].tobytes())
